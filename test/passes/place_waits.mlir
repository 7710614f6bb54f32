// RUN: kiln-opt %s --place-waits | FileCheck %s --implicit-check-not=sched.wait

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
!acc = tensor<64x64xf32, #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>>

// Each dot is waited for at its first use, and its slot is held until then.
// CHECK-LABEL: @late
// CHECK: %[[FIRST:.*]] = sched.dot
// CHECK-NEXT: %[[SECOND:.*]] = sched.dot
// CHECK-NEXT: %[[DONE:.*]] = sched.wait pending 1 %[[FIRST]]
// CHECK-NEXT: sched.release %0
// CHECK-NEXT: arith.negf %[[DONE]]
// CHECK-NEXT: sched.wait pending 0 %[[SECOND]]
// CHECK-NEXT: sched.release %1
// CHECK-NEXT: arith.addf
tile.kernel @late {
  %one = arith.constant 1 : i64
  sched.launch %one cluster %one warps 5 {
    %keys = sched.channel stages 2 : !sched.channel<!b>
    %values = sched.channel stages 2 : !sched.channel<!b>
    sched.role warps 4 {
      %k = sched.receive %keys : !b
      %v = sched.receive %values : !b
      %s = sched.dot wgmma %k, %k : !b, !b to !acc
      sched.release %keys keep 0 : !sched.channel<!b>
      %o = sched.dot wgmma %v, %v : !b, !b to !acc
      sched.release %values keep 0 : !sched.channel<!b>
      %p = arith.negf %s : !acc
      %sum = arith.addf %p, %o : !acc
    }
    sched.role single warps 1 {
      %k = sched.acquire %keys : !b
      %v = sched.acquire %values : !b
    }
  }
}

// Nothing stays in flight past the end of a block.
// CHECK-LABEL: @yielded
// CHECK: %[[DONE:.*]] = sched.wait pending 0
// CHECK-NEXT: scf.yield %[[DONE]]
tile.kernel @yielded {
  %one = arith.constant 1 : i64
  sched.launch %one cluster %one warps 4 {
    %b = sched.alloc at 0 : !b
    %first = sched.undefined : !acc
    %last = scf.for %i = %one to %one step %one iter_args(%acc = %first) -> (!acc) : i64 {
      %d = sched.dot wgmma %b, %b : !b, !b to !acc
      scf.yield %d : !acc
    }
  }
}
