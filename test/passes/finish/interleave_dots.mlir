// RUN: %alone %s --interleave-dots | FileCheck %s --implicit-check-not=_turn --implicit-check-not='pieces ='

#acc = #layout.registers<register = [2 on 1 by 1, 16 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [8 on 0 by 16]>
!acc = tensor<128x128xf32, #acc>
!p = tensor<128x128xf16, #acc>
!token = !sched.token<!acc>
!b = !sched.buffer<tensor<128x128xf16>, <inner = 1, swizzle = 128>>

tile.kernel @k {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 8 attributes {shared_bytes = 32768} {
    sched.role warps 8 {
      %b = sched.alloc at 0 : !b
      // Dots with no wait between them are one turn, and the last wait stays behind the arithmetic.
      // CHECK: sched.take_turn
      // CHECK-COUNT-2: sched.dot
      // CHECK-NEXT: sched.pass_turn
      // CHECK: sched.wait pending 0 {{.*}} {pinned}
      scf.for %j = %n to %n step %n : i64 {
        %s = sched.dot wgmma %b, %b : !b, !b to !token
        %o = sched.dot wgmma %b, %b : !b, !b to !token
        %scores = sched.wait pending 1 %s : !token
        %p = tile.exp2 %scores : !acc
        %sum = sched.wait pending 0 %o : !token
      }
      // A loop's only dot hides the making of its own operand.
      // CHECK: sched.dot {{.*}} {pieces =
      scf.for %j = %n to %n step %n : i64 {
        %w = "test.make"() : () -> !p
        %o = sched.dot wgmma %w, %b : !p, !b to !token
        %sum = sched.wait pending 0 %o : !token
      }
      // The barriers around an operand's exchange become a turn between those of the dots.
      // CHECK: sched.take_turn
      // CHECK-NEXT: sched.dot
      // CHECK-NEXT: sched.pass_turn
      // CHECK: sched.take_turn
      // CHECK-NEXT: sched.write
      // CHECK-NEXT: sched.fence
      // CHECK-NEXT: sched.pass_turn
      // CHECK-NEXT: sched.take_turn
      // CHECK-NEXT: sched.dot
      // CHECK-NEXT: sched.pass_turn
      %slot = "test.make"() : () -> !b
      scf.for %j = %n to %n step %n : i64 {
        %s = sched.dot wgmma %slot, %slot : !b, !b to !token
        %scores = sched.wait pending 0 %s : !token
        %e = tile.exp2 %scores : !acc
        %p = tile.cast %e : !acc to !p
        sched.barrier
        sched.write %p, %b at [0, 0] : !p, !b
        sched.barrier proxy
        %o = sched.dot wgmma %b, %slot : !b, !b to !token
        %sum = sched.wait pending 0 %o : !token
      }
      // expected-remark @+1 {{no ping-pong: the warpgroups exchange data in each iteration}}
      scf.for %j = %n to %n step %n : i64 {
        sched.barrier
        %o = sched.dot wgmma %b, %b : !b, !b to !token
        %sum = sched.wait pending 0 %o : !token
      }
    }
  }
  sched.launch %n cluster %n warps 8 attributes {shared_bytes = 32768} {
    %b = sched.alloc at 0 : !b
    // expected-remark @+1 {{no ping-pong: the warps load their own operands}}
    scf.for %j = %n to %n step %n : i64 {
      %o = sched.dot wgmma %b, %b : !b, !b to !token
      %sum = sched.wait pending 0 %o : !token
    }
  }
}
