// RUN: kiln build %S/../Inputs/tactics.tile --kernel softmax -D N=65536 --emit tile \
// RUN:   | kiln-opt --schedule=through=narrow-integers | %alone --prefetch-programs | FileCheck %s

// CHECK: tile.load
// CHECK: scf.if
// CHECK: sched.program
// CHECK: tile.load {{.*}} {sched.prefetched
