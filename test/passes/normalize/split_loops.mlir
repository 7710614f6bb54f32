// RUN: %alone %s --split-loops | FileCheck %s

// CHECK-LABEL: @sums
tile.kernel @sums {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %n = arith.constant 4096 : i64
  %zero = arith.constant 0.0 : f32
  %x = tile.tensor in "x"[%n, %n] : <2, f32>
  %y = tile.tensor out "y"[%n] : <1, f32>
  // CHECK: in (%{{.*}}, %c4_i64) attributes {split = 4 : i64, together}
  tile.grid (%p) in (%n) attributes {split = 4} {
    // CHECK: %[[PART:.*]] = scf.for
    %sum = scf.for %k = %c0 to %n step %c1 iter_args(%t = %zero) -> f32 : i64 {
      %v = tile.load %x[%p, %k] : <2, f32> -> f32
      %next = arith.addf %t, %v : f32
      scf.yield %next : f32
    }
    // CHECK: %[[SUM:.*]] = sched.combine add %[[PART]] to first
    // CHECK: scf.if
    // CHECK-NEXT: tile.store %[[SUM]]
    tile.store %sum, %y[%p] : f32 -> <1, f32>
  }
  // CHECK-NOT: sched.combine
  // expected-remark @below {{no split among blocks: each of its loops does more than add up}}
  tile.grid (%p) in (%n) attributes {split = 4} {
    %last = scf.for %k = %c0 to %n step %c1 iter_args(%t = %zero) -> f32 : i64 {
      %v = tile.load %x[%p, %k] : <2, f32> -> f32
      %next = arith.subf %v, %t : f32
      scf.yield %next : f32
    }
    tile.store %last, %y[%p] : f32 -> <1, f32>
  }
}
