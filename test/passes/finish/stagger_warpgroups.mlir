// RUN: kiln build %S/../Inputs/tactics.tile --kernel matmul -D BN=256 -D SPLIT=False --emit tile \
// RUN:   | kiln-opt --schedule=through=interleave-dots | %alone --stagger-warpgroups | FileCheck %s

// CHECK: sched.take_turn
// CHECK: %[[MARK:.*]] = arith.addi
// CHECK: scf.for %[[K:.*]] = %{{.*}} to %[[STOP:.*]] step
// CHECK: %[[AT:.*]] = arith.cmpi eq, %[[K]], %[[MARK]]
// CHECK: sched.wait pending 1
// CHECK: scf.if %[[AT]]
// CHECK-NEXT: sched.pass_turn
// CHECK: arith.maxsi %[[STOP]]
// CHECK: %[[SHORT:.*]] = arith.cmpi ule
// CHECK-NEXT: scf.if %[[SHORT]]
// CHECK-NEXT: sched.pass_turn
// CHECK: sched.wait pending 0
// CHECK: sched.role single
// CHECK-NOT: sched.pass_turn
