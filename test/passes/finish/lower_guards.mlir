// RUN: %alone %s --lower-guards | FileCheck %s --implicit-check-not=sched.guard --implicit-check-not=sched.skip

#line = #tile.facts<unit_axis = 0, aligned = true, whole_vectors = true, small = true>

tile.kernel @k {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %mask = tile.tensor in "mask"[%n] facts #line : <1, i1>
  sched.launch %n cluster %n warps 2 attributes {shared_bytes = 0} {
    // The lanes of a warp look ahead, and the loop carries what they found.
    // CHECK: scf.for {{.*}} iter_args(%[[SET:.*]] = %
    // CHECK: sched.lane
    // CHECK: tile.load
    // CHECK: scf.if %[[SET]]
    // CHECK: %[[FOUND:.*]] = sched.skip
    // CHECK: scf.yield %[[FOUND]]
    sched.role warps 1 {
      scf.for %j = %c0 to %n step %c1 : i64 {
        %set = tile.load %mask[%j] : <1, i1> -> i1
        sched.guard %set
        "test.use"(%j) : (i64) -> ()
      }
    }
    // One thread cannot.
    // CHECK: sched.role single
    // CHECK: %[[OWN:.*]] = tile.load
    // CHECK-NEXT: scf.if %[[OWN]]
    // CHECK-NEXT: test.use
    sched.role single warps 1 {
      scf.for %j = %c0 to %n step %c1 : i64 {
        %set = tile.load %mask[%j] : <1, i1> -> i1
        sched.guard %set
        "test.use"(%j) : (i64) -> ()
      }
    }
  }
}
