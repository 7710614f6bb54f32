// RUN: %alone %s --pipeline-dots | FileCheck %s

#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!acc = tensor<64x64xf32, #acc>
!p = tensor<64x64xf16, #acc>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// The second dot runs one iteration late, and starts before the arithmetic on the first.
// CHECK-LABEL: @chain
// CHECK: scf.if
// CHECK-NEXT: sched.dot
// CHECK-NEXT: tile.exp2
// CHECK-NEXT: %[[FIRST:.*]] = tile.cast
// CHECK: %[[LAST:.*]]:2 = scf.for {{.*}} iter_args(%[[P:[a-z0-9]+]] = %[[FIRST]], %[[ACC:.*]] = %
// CHECK-NEXT: sched.dot
// CHECK-NEXT: sched.dot wgmma %[[P]], {{.*}} plus(%[[ACC]]
// CHECK-NEXT: tile.exp2
// CHECK: sched.dot wgmma %[[LAST]]#0, {{.*}} plus(%[[LAST]]#1
tile.kernel @chain {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 {
    %b = sched.alloc : !b
    %first = "test.make"() : () -> !acc
    %last = scf.for %j = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %s = sched.dot wgmma %b, %b : !b, !b to !acc
      %e = tile.exp2 %s : !acc
      %p = tile.cast %e : !acc to !p
      %sum = sched.dot wgmma %p, %b plus(%acc : !acc) : !p, !b to !acc
      scf.yield %sum : !acc
    }
  }
}

// CHECK-LABEL: @not_pipelined
// CHECK-NOT: scf.if
tile.kernel @not_pipelined {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 {
    %b = sched.alloc : !b
    %first = "test.make"() : () -> !acc
    // expected-remark @+1 {{no overlap of dots with the next iteration's arithmetic: every dot's result is needed within its iteration}}
    scf.for %j = %n to %n step %n : i64 {
      %s = sched.dot wgmma %b, %b : !b, !b to !acc
      %p = tile.cast %s : !acc to !p
      %o = sched.dot wgmma %p, %b : !p, !b to !acc
      "test.use"(%o) : (!acc) -> ()
    }
    // expected-remark @+1 {{each iteration starts from the result of the one before}}
    %fed = scf.for %j = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %s = sched.dot wgmma %b, %b plus(%acc : !acc) : !b, !b to !acc
      %p = tile.cast %s : !acc to !p
      %sum = sched.dot wgmma %p, %b : !p, !b to !acc
      scf.yield %sum : !acc
    }
    // expected-remark @+1 {{the last dot takes an operand that the loop writes to shared memory}}
    %staged = scf.for %j = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %s = sched.dot wgmma %b, %b : !b, !b to !acc
      %p = tile.cast %s : !acc to !p
      %own = sched.alloc : !b
      sched.write %p, %own at [0, 0] : !p, !b
      %sum = sched.dot wgmma %b, %own plus(%acc : !acc) : !b, !b to !acc
      scf.yield %sum : !acc
    }
    %held:6 = "test.make"() : () -> (!acc, !acc, !acc, !acc, !acc, !acc)
    // expected-remark @+1 {{the registers cannot hold two iterations at once}}
    %crowded = scf.for %j = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %s = sched.dot wgmma %b, %b : !b, !b to !acc
      %p = tile.cast %s : !acc to !p
      %sum = sched.dot wgmma %p, %b plus(%acc : !acc) : !p, !b to !acc
      scf.yield %sum : !acc
    }
    "test.use"(%held#0, %held#1, %held#2, %held#3, %held#4, %held#5) : (!acc, !acc, !acc, !acc, !acc, !acc) -> ()
  }
}

// A dot that only accumulates follows one whose result is needed, and so hides its use.
// CHECK-LABEL: @sunk
// CHECK: sched.write
// CHECK-NEXT: %[[USED:.*]] = sched.dot
// CHECK-NEXT: sched.dot {{.*}} plus(
// CHECK-NEXT: "test.use"(%[[USED]])
tile.kernel @sunk {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 {
    %b = sched.alloc : !b
    %first = "test.make"() : () -> !acc
    // expected-remark @+1 {{no overlap of dots with the next iteration's arithmetic}}
    %last = scf.for %j = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %s = sched.dot wgmma %b, %b : !b, !b to !acc
      %p = tile.cast %s : !acc to !p
      %own = sched.alloc : !b
      sched.write %p, %own at [0, 0] : !p, !b
      %sum = sched.dot wgmma %b, %own plus(%acc : !acc) : !b, !b to !acc
      %other = sched.dot wgmma %own, %b : !b, !b to !acc
      "test.use"(%other) : (!acc) -> ()
      scf.yield %sum : !acc
    }
  }
}
