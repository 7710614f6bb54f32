// RUN: %alone %s --flatten-skips | FileCheck %s --implicit-check-not=sched.guard

#line = #tile.facts<unit_axis = 0, aligned = true, whole_vectors = true, small = true>
#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!acc = tensor<64x64xf32, #acc>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

tile.kernel @k {
  %n = tile.size "N"
  %any = tile.scalar "any" : i64
  %c0 = arith.constant 0 : i64
  %c2 = arith.constant 2 : i64
  %mask = tile.tensor inout "mask"[%n] facts #line : <1, i1>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %b = sched.alloc : !b
    // The loop starts where a search ends, and its dot is no longer in a branch.
    // CHECK: scf.while
    // CHECK: scf.for
    // CHECK-NEXT: %[[SET:.*]] = tile.load
    // CHECK-NEXT: sched.guard %[[SET]]
    // CHECK-NEXT: sched.dot
    scf.for %j = %c0 to %n step %c2 : i64 {
      %set = tile.load %mask[%j] : <1, i1> -> i1
      scf.if %set {
        %d = sched.dot wgmma %b, %b : !b, !b to !acc
      }
    }
    %flag = tile.load %mask[%p] : <1, i1> -> i1
    // expected-remark @+1 {{no overlap of iterations: something follows the branch round its dots}}
    scf.for %j = %c0 to %n step %c2 : i64 {
      scf.if %flag {
        %d = sched.dot wgmma %b, %b : !b, !b to !acc
      }
      "test.use"() : () -> ()
    }
    // expected-remark @+1 {{both sides of the branch round its dots do something}}
    scf.for %j = %c0 to %n step %c2 : i64 {
      scf.if %flag {
        %d = sched.dot wgmma %b, %b : !b, !b to !acc
      } else {
        "test.use"() : () -> ()
      }
    }
    // expected-remark @+1 {{it stores something before the branch round its dots}}
    scf.for %j = %c0 to %n step %c2 : i64 {
      tile.store %flag, %mask[%j] : i1 -> <1, i1>
      scf.if %flag {
        %d = sched.dot wgmma %b, %b : !b, !b to !acc
      }
    }
    // expected-remark @+1 {{its variable may overflow}}
    scf.for %j = %c0 to %any step %c2 : i64 {
      scf.if %flag {
        %d = sched.dot wgmma %b, %b : !b, !b to !acc
      }
    }
  }
}
