// RUN: %alone %s --assign-layouts --mlir-print-local-scope | FileCheck %s

// Lanes run along the contiguous axis, 16 bytes each, and arithmetic keeps that layout.
// CHECK-LABEL: @copy
// CHECK: tile.load {{.*}} tensor<16x64xf32, [[ROWS:#layout.registers<register = \[4 on 1 by 1.*lane = \[16 on 1 by 4.*>]]>
// CHECK-NEXT: arith.negf {{.*}} [[ROWS]]>
// CHECK-NEXT: tile.store {{.*}} [[ROWS]]>
tile.kernel @copy {
  %n = tile.size "N"
  %zero = arith.constant 0 : i64
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f32>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = tile.load %x[span 0 from %p to %n, span 1 from %zero to %n] : <2, f32> -> tensor<16x64xf32>
    %u = arith.negf %t : tensor<16x64xf32>
    tile.store %u, %x[span 0 from %p to %n, span 1 from %zero to %n] : tensor<16x64xf32> -> <2, f32>
  }
}

// The load and the store each get the layout that suits them, with one conversion between.
// CHECK-LABEL: @transpose
// CHECK: tile.load {{.*}} lane = [16 on 1 by 4
// CHECK-COUNT-1: sched.convert
// CHECK-NOT: sched.convert
// CHECK: tile.store {{.*}} lane = [16 on 0 by 4
tile.kernel @transpose {
  %n = tile.size "N"
  %zero = arith.constant 0 : i64
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f32>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = tile.load %x[span 0 from %p to %n, span 1 from %zero to %n] : <2, f32> -> tensor<64x64xf32>
    tile.store %t, %x[span 1 from %p to %n, span 0 from %zero to %n] : tensor<64x64xf32> -> <2, f32>
  }
}

// Indices are computed again in each layout, not converted.
// CHECK-LABEL: @indices
// CHECK-NOT: sched.convert
// CHECK-COUNT-2: tile.iota
// CHECK-NOT: sched.convert
tile.kernel @indices {
  %n = tile.size "N"
  %zero = arith.constant 0 : i64
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, i64>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %i = tile.iota : tensor<64xi64>
    %rows = tile.broadcast %i [0] : tensor<64xi64> to tensor<64x64xi64>
    %columns = tile.broadcast %i [1] : tensor<64xi64> to tensor<64x64xi64>
    %t = arith.addi %rows, %columns : tensor<64x64xi64>
    tile.store %t, %x[span 0 from %p to %n, span 1 from %zero to %n] : tensor<64x64xi64> -> <2, i64>
  }
}
