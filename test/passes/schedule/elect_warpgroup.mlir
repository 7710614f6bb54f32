// RUN: %alone %s --elect-warpgroup | FileCheck %s

#alike = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16, 2]>
#halves = #layout.registers<register = [2 on 1 by 1, 4 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16, 2 on 1 by 32]>
!s = tensor<64x64xf32, #alike>
!p = tensor<64x64xf16, #alike>
!acc = tensor<64x64xf32, #halves>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// The first warpgroup computes the weights, and both multiply by them.
// CHECK-LABEL: @elected
// CHECK: sched.warp
// CHECK: %[[P:.*]] = scf.if
// CHECK-NEXT: sched.dot
// CHECK-NEXT: tile.exp2
// CHECK-NEXT: tile.cast
// CHECK: } else {
// CHECK-NEXT: sched.undefined
// CHECK: sched.write %[[P]]
// CHECK-NEXT: sched.dot
tile.kernel @elected {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 8 {
    %b = sched.alloc : !b
    %first = "test.make"() : () -> !acc
    %last = scf.for %j = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %s = sched.dot wgmma %b, %b : !b, !b to !s
      %e = tile.exp2 %s : !s
      %p = tile.cast %e : !s to !p
      %own = sched.alloc : !b
      sched.write %p, %own at [0, 0] : !p, !b
      %sum = sched.dot wgmma %own, %b plus(%acc : !acc) : !b, !b to !acc
      scf.yield %sum : !acc
    }
  }
}

// CHECK-LABEL: @stored
// CHECK-NOT: scf.if
tile.kernel @stored {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 8 {
    %b = sched.alloc : !b
    %first = "test.make"() : () -> !acc
    // expected-remark @+1 {{no single warpgroup for the narrow dots: a result is stored before}}
    %last = scf.for %j = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %s = sched.dot wgmma %b, %b : !b, !b to !s
      "test.use"(%s) : (!s) -> ()
      %p = tile.cast %s : !s to !p
      %own = sched.alloc : !b
      sched.write %p, %own at [0, 0] : !p, !b
      %sum = sched.dot wgmma %own, %b plus(%acc : !acc) : !b, !b to !acc
      scf.yield %sum : !acc
    }
  }
}
