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

// -----

// Either row would fit the registers of a block, but the first is held while the second is reduced.
// CHECK-LABEL: @two_rows
// CHECK-NOT: tensor<32768xf32>
// CHECK-COUNT-3: scf.for {{.*}} to %c4_i64
tile.kernel @two_rows attributes {sched.card = "sm_80"} {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %x = tile.tensor in "x"[%n, %n] : <2, f32>
  %w = tile.tensor in "w"[%n, %n] : <2, f32>
  %y = tile.tensor out "y"[%n, %n] : <2, f32>
  tile.grid (%p) in (%n) {
    %a = tile.load %x[%p, span 0 from %c0 to %n] : <2, f32> -> tensor<32768xf32>
    %b = tile.load %w[%p, span 0 from %c0 to %n] : <2, f32> -> tensor<32768xf32>
    %topA = tile.reduce max %a axis 0 : tensor<32768xf32> to f32
    %topB = tile.reduce max %b axis 0 : tensor<32768xf32> to f32
    %top = arith.addf %topA, %topB : f32
    %tops = tile.broadcast %top [] : f32 to tensor<32768xf32>
    %both = arith.addf %a, %b : tensor<32768xf32>
    %c = arith.subf %both, %tops : tensor<32768xf32>
    tile.store %c, %y[%p, span 0 from %c0 to %n] : tensor<32768xf32> -> <2, f32>
  }
}

// -----

// CHECK-LABEL: @one_row
// CHECK-NOT: scf.for
// CHECK: tile.store {{.*}} tensor<32768xf32>
tile.kernel @one_row attributes {sched.card = "sm_80"} {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %x = tile.tensor in "x"[%n, %n] : <2, f32>
  %y = tile.tensor out "y"[%n, %n] : <2, f32>
  tile.grid (%p) in (%n) {
    %a = tile.load %x[%p, span 0 from %c0 to %n] : <2, f32> -> tensor<32768xf32>
    %top = tile.reduce max %a axis 0 : tensor<32768xf32> to f32
    %tops = tile.broadcast %top [] : f32 to tensor<32768xf32>
    %c = arith.subf %a, %tops : tensor<32768xf32>
    tile.store %c, %y[%p, span 0 from %c0 to %n] : tensor<32768xf32> -> <2, f32>
  }
}
