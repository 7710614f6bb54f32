// RUN: %alone %s --cut-tiles | FileCheck %s

// CHECK-LABEL: @cluster
tile.kernel @cluster {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %x = tile.tensor in "x"[%n, %n] : <2, f32>
  %y = tile.tensor out "y"[%n] : <1, f32>
  // CHECK: tile.grid (%{{.*}}, %{{.*}}) in (%{{.*}}, %c8_i64) attributes {together}
  tile.grid (%p) in (%n) {
    // CHECK: -> tensor<16384xf32>
    %row = tile.load %x[%p, span 0 from %c0 to %n] : <2, f32> -> tensor<131072xf32>
    // CHECK: sched.combine max %{{.*}} to all
    %top = tile.reduce max %row axis 0 : tensor<131072xf32> to f32
    // CHECK: scf.if
    // CHECK-NEXT: tile.store
    tile.store %top, %y[%p] : f32 -> <1, f32>
  }
}

// -----

// CHECK-LABEL: @loop
tile.kernel @loop attributes {sched.card = "sm_80"} {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %x = tile.tensor in "x"[%n, %n] : <2, f32>
  %y = tile.tensor out "y"[%n] : <1, f32>
  tile.grid (%p) in (%n) {
    // CHECK: scf.for {{.*}} to %c16_i64
    // CHECK: -> tensor<8192xf32>
    // CHECK: arith.maximumf
    %row = tile.load %x[%p, span 0 from %c0 to %n] : <2, f32> -> tensor<131072xf32>
    %top = tile.reduce max %row axis 0 : tensor<131072xf32> to f32
    tile.store %top, %y[%p] : f32 -> <1, f32>
  }
}
