// RUN: %alone %s --keep-rereads | FileCheck %s

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
!small = tensor<256xf32>
!large = tensor<8192xf32>

// CHECK-LABEL: @small_tiles
// CHECK-NOT: scf.if
tile.kernel @small_tiles {
  %c0 = arith.constant 0 : i64
  %step = arith.constant 256 : i64
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f32>
  %y = tile.tensor out "y"[%n, %n] facts #dense : <2, f32>
  %z = tile.tensor out "z"[%n, %n] facts #dense : <2, f32>
  tile.grid (%p) in (%n) {
    // CHECK: scf.for %[[K:.*]] = %c0_i64 to %{{.*}} step %c256_i64
    // CHECK-NEXT: tile.load {{.*}} from %[[K]] to
    scf.for %k = %c0 to %n step %step : i64 {
      %v = tile.load %x[%p, span 0 from %k to %n] : <2, f32> -> !small
      tile.store %v, %y[%p, span 0 from %k to %n] : !small -> <2, f32>
    }
    // CHECK: scf.for %[[I:.*]] = %c0_i64 to %{{.*}} step %c1_i64
    // CHECK-NEXT: %[[LEFT:.*]] = arith.subi %{{.*}}, %[[I]]
    // CHECK-NEXT: %[[AT:.*]] = arith.muli %[[LEFT]], %c256_i64
    // CHECK-NEXT: tile.load {{.*}} from %[[AT]] to
    scf.for %k = %c0 to %n step %step : i64 {
      %v = tile.load %x[%p, span 0 from %k to %n] : <2, f32> -> !small
      tile.store %v, %z[%p, span 0 from %k to %n] : !small -> <2, f32>
    }
  }
}

// The last store wins, so the second loop keeps its order.
// CHECK-LABEL: @large_tiles
// CHECK: scf.if
// CHECK-NEXT: scf.if
// CHECK-NEXT: tile.grid {{.*}} {warps = 16
// CHECK-COUNT-2: tile.load {{.*}} {stages = 2
// CHECK: else
// CHECK-NEXT: tile.grid {{.*}} {warps = 8
// CHECK: else
// CHECK-NOT: warps
// CHECK-COUNT-2: step %c8192_i64
tile.kernel @large_tiles {
  %c0 = arith.constant 0 : i64
  %step = arith.constant 8192 : i64
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f32>
  %y = tile.tensor out "y"[%n, %n] facts #dense : <2, f32>
  tile.grid (%p) in (%n) {
    scf.for %k = %c0 to %n step %step : i64 {
      %v = tile.load %x[%p, span 0 from %k to %n] : <2, f32> -> !large
      tile.store %v, %y[%p, span 0 from %k to %n] : !large -> <2, f32>
    }
    scf.for %k = %c0 to %n step %step : i64 {
      %v = tile.load %x[%p, span 0 from %k to %n] : <2, f32> -> !large
      tile.store %v, %y[%p, span 0 from %c0 to %n] : !large -> <2, f32>
    }
  }
}

// An exact division needs the registers that loads far ahead would take.
// CHECK-LABEL: @divides
// CHECK: tile.grid {{.*}} {warps = 16
// CHECK: tile.load {{.*}} {stages = 2
// CHECK-NOT: stages
// CHECK: arith.divf
tile.kernel @divides {
  %c0 = arith.constant 0 : i64
  %step = arith.constant 8192 : i64
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f32>
  %y = tile.tensor out "y"[%n, %n] facts #dense : <2, f32>
  %z = tile.tensor out "z"[%n, %n] facts #dense : <2, f32>
  tile.grid (%p) in (%n) {
    scf.for %k = %c0 to %n step %step : i64 {
      %v = tile.load %x[%p, span 0 from %k to %n] : <2, f32> -> !large
      tile.store %v, %y[%p, span 0 from %k to %n] : !large -> <2, f32>
    }
    scf.for %k = %c0 to %n step %step : i64 {
      %v = tile.load %x[%p, span 0 from %k to %n] : <2, f32> -> !large
      %w = math.absf %v : !large
      %q = arith.divf %v, %w : !large
      tile.store %q, %z[%p, span 0 from %k to %n] : !large -> <2, f32>
    }
  }
}
