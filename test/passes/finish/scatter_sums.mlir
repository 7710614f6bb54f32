// RUN: kiln build %S/../Inputs/tactics.tile --kernel matmul -D SPLIT=4 --emit tile \
// RUN:   | kiln-opt --schedule=through=interleave-dots | %alone --scatter-sums | FileCheck %s

// CHECK: sched.combine add %{{.*}} to scattered
// CHECK: sched.warp
// CHECK: scf.if
// CHECK: sched.store_block
