// RUN: kiln build %S/../Inputs/tactics.tile --kernel matmul -D M=8192 -D N=8192 -D K=512 --emit tile \
// RUN:   | kiln-opt --schedule=through=split-roles | %alone --pair-programs | FileCheck %s

// CHECK: sched.launch {{.*}} teams = 2
// CHECK: sched.team
// CHECK: sched.take_turn
// CHECK-NEXT: scf.for
// CHECK: sched.pass_turn
// CHECK: sched.store_block
// CHECK: sched.role single
// CHECK-NOT: sched.team
