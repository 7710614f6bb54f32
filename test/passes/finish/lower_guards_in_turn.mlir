// RUN: %alone %s --lower-guards | FileCheck %s

// Looking ahead replaces a loop. What is known of its results must neither be lost to the loops
// after it, nor pass to the op that takes its place in memory.

#line = #tile.facts<unit_axis = 0, aligned = true, whole_vectors = true, small = true>

tile.kernel @k {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %mask = tile.tensor in "mask"[%n] facts #line : <1, i1>
  %stops = tile.tensor in "stops"[%n] facts #line : <1, i64>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    // CHECK: %[[SMALL:.*]]:3 = scf.for
    %small:2 = scf.for %j = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c0) -> (i64, i64) : i64 {
      %set = tile.load %mask[%j] : <1, i1> -> i1
      sched.guard %set
      scf.yield %j, %j : i64, i64
    }
    // CHECK: %[[ANY:.*]]:2 = scf.for
    %any = scf.for %j = %c0 to %n step %c1 iter_args(%a = %c0) -> (i64) : i64 {
      %set = tile.load %mask[%j] : <1, i1> -> i1
      sched.guard %set
      %stop = tile.load %stops[%j] : <1, i64> -> i64
      scf.yield %stop : i64
    }
    // CHECK: scf.for {{.*}} to %[[ANY]]#0
    // CHECK-NOT: sched.skip
    // CHECK: test.plain
    // CHECK-NOT: sched.skip
    // expected-remark @below {{its bounds may not fit in 32 bits}}
    scf.for %j = %c0 to %any step %c1 : i64 {
      %set = tile.load %mask[%j] : <1, i1> -> i1
      sched.guard %set
      "test.plain"(%j) : (i64) -> ()
    }
    // CHECK: scf.for {{.*}} to %[[SMALL]]#0
    // CHECK: sched.skip
    scf.for %j = %c0 to %small#0 step %c1 : i64 {
      %set = tile.load %mask[%j] : <1, i1> -> i1
      sched.guard %set
      "test.use"(%j) : (i64) -> ()
    }
  }
}
