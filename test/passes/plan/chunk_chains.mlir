// RUN: %alone %s --chunk-chains=working-set=64 | FileCheck %s

#line = #tile.facts<unit_axis = 0, aligned = true, whole_vectors = true, small = true>
!t = tensor<4096xf32, #layout.registers<register = [4 on 0 by 1, 32 on 0 by 128], lane = [32 on 0 by 4], warp = []>>
!small = tensor<512xf32, #layout.registers<register = [4 on 0 by 1, 4 on 0 by 128], lane = [32 on 0 by 4], warp = []>>

// Three tiles of 128 registers would be live at once. Each chunk is stored before the next starts.
// CHECK-LABEL: @stored
// CHECK: tile.slice
// CHECK: math.sin
// CHECK-NEXT: math.cos
// CHECK-COUNT-2: arith.addf
// CHECK-NEXT: tile.store
// CHECK-NEXT: math.sin
// CHECK-NOT: tile.concat
tile.kernel @stored {
  %n = tile.size "N"
  %y = tile.tensor out "y"[%n] facts #line : <1, f32>
  tile.grid (%p) in (%n) attributes {warps = 1} {
    %x = "test.make"() : () -> !t
    %a = math.sin %x : !t
    %b = math.cos %x : !t
    %c = arith.addf %a, %b : !t
    %d = arith.addf %c, %x : !t
    tile.store %d, %y[span 0 from %p to %n] : !t -> <1, f32>
  }
}

// The chunks of a sum are added up and reduced once, and those of a tile that is kept are joined.
// CHECK-LABEL: @summed
// CHECK: tile.slice
// CHECK: %[[SUM:.*]] = tile.reduce add
// CHECK-NOT: tile.reduce
// CHECK: %[[WHOLE:.*]] = tile.concat
// CHECK: "test.use"(%[[SUM]], %[[WHOLE]])
tile.kernel @summed {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 1} {
    %x = "test.make"() : () -> !t
    %a = math.sin %x : !t
    %b = math.cos %x : !t
    %c = arith.addf %a, %b : !t
    %sum = tile.reduce add %c axis 0 : !t to f32
    "test.use"(%sum, %c) : (f32, !t) -> ()
  }
}

// This would fit whole, but `pow` is so long that ptxas would take all the registers for it.
// CHECK-LABEL: @power
// CHECK: tile.slice
// CHECK-COUNT-2: math.powf
!half = tensor<2048xf32, #layout.registers<register = [4 on 0 by 1, 16 on 0 by 128], lane = [32 on 0 by 4], warp = []>>
tile.kernel @power {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 1} {
    %x = "test.make"() : () -> !half
    %a = math.powf %x, %x : !half
    %b = arith.mulf %a, %x : !half
    %c = arith.addf %a, %b : !half
    %d = arith.addf %c, %x : !half
    %sum = tile.reduce add %d axis 0 : !half to f32
    "test.use"(%sum) : (f32) -> ()
  }
}

// CHECK-LABEL: @fits
// CHECK-NOT: tile.slice
tile.kernel @fits {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 1} {
    %x = "test.make"() : () -> !small
    %a = math.sin %x : !small
    %b = arith.addf %a, %x : !small
    "test.use"(%b) : (!small) -> ()
  }
}

// The tiles fit, but not beside the result of a `tanh` and a load that is already under way. The
// bias in the middle of the chain stays whole, and does not end it.
// CHECK-LABEL: @gated
// CHECK: tile.cast %{{.*}} : tensor<256xbf16
// CHECK: tile.slice
// CHECK: math.tanh
// CHECK: tile.store
// CHECK: math.tanh
// CHECK: tile.store
#rows = #layout.registers<register = [2 on 1 by 1, 32 on 1 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = []>
#columns = #layout.registers<register = [2 on 0 by 1, 32 on 0 by 8], lane = [4 on 0 by 2, 8], warp = []>
!gate = tensor<8x256xf32, #rows>
tile.kernel @gated {
  %n = tile.size "N"
  %bias = tile.tensor in "bias"[%n] facts #line : <1, bf16>
  %y = tile.tensor out "y"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f32>
  tile.grid (%p) in (%n) attributes {warps = 1} {
    %x:3 = "test.make"() : () -> (!gate, !gate, !gate)
    %a = math.tanh %x#0 : !gate
    %b = arith.mulf %a, %x#1 : !gate
    %narrow = tile.load %bias[span 0 from %p to %n] : <1, bf16> -> tensor<256xbf16, #columns>
    %wide = tile.cast %narrow : tensor<256xbf16, #columns> to tensor<256xf32, #columns>
    %each = tile.broadcast %wide [1] : tensor<256xf32, #columns> to !gate
    %c = arith.addf %x#2, %each : !gate
    %d = arith.mulf %b, %c : !gate
    tile.store %d, %y[span 0 from %p to %n, span 1 from %p to %n] : !gate -> <2, f32>
  }
}
