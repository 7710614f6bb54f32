// RUN: kiln build %S/../Inputs/tactics.tile --kernel matmul --emit tile \
// RUN:   | kiln-opt --schedule=through=lower-guards | %alone --trim-copies | FileCheck %s

// CHECK: sched.tensor_map {{.*}} {edge}
// CHECK: %[[AGAIN:.*]] = arith.cmpi uge
// CHECK: sched.copy {{.*}} edge %{{.*}} again %[[AGAIN]]
