// RUN: %alone %s --place-waits | FileCheck %s --implicit-check-not=sched.wait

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
    // expected-remark @+1 {{no overlap of iterations: each iteration does more with its dot's result than add to it}}
    %last = scf.for %i = %one to %one step %one iter_args(%acc = %first) -> (!acc) : i64 {
      %d = sched.dot wgmma %b, %b : !b, !b to !acc
      scf.yield %d : !acc
    }
  }
}

// A loop that only accumulates carries the token, and each iteration frees the slot before its own.
// CHECK-LABEL: @accumulated
// CHECK: %[[START:.*]] = sched.as_token
// CHECK: %[[LAST:.*]] = scf.for {{.*}} = %[[START]]) -> (!sched.token
// CHECK: sched.dot
// CHECK-NEXT: sched.wait pending 1
// CHECK-NEXT: sched.release %[[C:.*]] keep 1
// CHECK: %[[SUM:.*]] = sched.wait pending 0 %[[LAST]]
// CHECK-NEXT: sched.release %[[C]] keep 0
// CHECK-NEXT: scf.yield %[[SUM]]

// With one stage, holding the last slot while waiting for the next would deadlock.
// CHECK: sched.wait pending 0
// CHECK-NEXT: sched.release %{{.*}} keep 0
tile.kernel @accumulated {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    %one = sched.channel stages 1 : !sched.channel<!b>
    sched.role warps 4 {
      %first = "test.make"() : () -> !acc
      %sum = scf.for %k = %n to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
        %b = sched.receive %c : !b
        %d = sched.dot wgmma %b, %b plus(%acc : !acc) : !b, !b to !acc
        sched.release %c keep 0 : !sched.channel<!b>
        scf.yield %d : !acc
      }
      // expected-remark @+1 {{no overlap of iterations: its operands have only one stage}}
      %last = scf.for %k = %n to %n step %n iter_args(%acc = %sum) -> (!acc) : i64 {
        %b = sched.receive %one : !b
        %d = sched.dot wgmma %b, %b plus(%acc : !acc) : !b, !b to !acc
        sched.release %one keep 0 : !sched.channel<!b>
        scf.yield %d : !acc
      }
    }
  }
}
