// RUN: %alone %s --choose-dots | FileCheck %s

// CHECK-LABEL: @loaded_and_transposed
// CHECK: sched.write %{{.*}}, %[[BUFFER:.*]] at [0, 0]
// CHECK-NOT: sched.write
// CHECK: %[[VIEW:.*]] = sched.view %[[BUFFER]]
// CHECK: sched.dot wgmma %[[BUFFER]], %[[VIEW]]
tile.kernel @loaded_and_transposed {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] : <2, f16>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %a = tile.load %x[span 0 from %p to %n, span 1 from %p to %n] : <2, f16> -> tensor<64x32xf16>
    %b = tile.permute %a [1, 0] : tensor<64x32xf16> to tensor<32x64xf16>
    %c = tile.dot %a, %b : tensor<64x32xf16>, tensor<32x64xf16> to tensor<64x64xf32>
    "test.use"(%c) : (tensor<64x64xf32>) -> ()
  }
}

// CHECK-LABEL: @fp8_is_widened_and_stays_in_registers
// CHECK: %[[WIDE:.*]] = tile.cast %{{.*}} to tensor<64x64xf16>
// CHECK: sched.dot wgmma %[[WIDE]], %{{.*}} : tensor<64x64xf16>, !buffer
!fp8 = tensor<64x64xf8E4M3FN>
tile.kernel @fp8_is_widened_and_stays_in_registers {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f8E4M3FN>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %a = tile.load %x[span 0 from %p to %n, span 1 from %p to %n] : <2, f8E4M3FN> -> !fp8
    // expected-remark @+1 {{no fp8 wgmma: operands that are not 16-bit floats have to be contiguous along the sum}}
    %c = tile.dot %a, %a : !fp8, !fp8 to tensor<64x64xf32>
    "test.use"(%c) : (tensor<64x64xf32>) -> ()
  }
}

!half = tensor<64x64xf16>
!single = tensor<64x64xf32>

// CHECK-LABEL: @slower_units
tile.kernel @slower_units {
  %n = tile.size "N"
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %a = sched.undefined : !single
    // CHECK: sched.dot fma
    // expected-remark @+1 {{no tensor cores: f32 is exact unless the dot has precision="tf32"}}
    %exact = tile.dot %a, %a : !single, !single to !single
    // CHECK: sched.dot wgmma
    %fast = tile.dot %a, %exact precision tf32 : !single, !single to !single
    %b = sched.undefined : tensor<16x16xf16>
    // CHECK: sched.dot mma
    // expected-remark @+1 {{no wgmma: it needs a result whose rows are a multiple of 64}}
    %small = tile.dot %b, %b : tensor<16x16xf16>, tensor<16x16xf16> to tensor<16x16xf32>
    "test.use"(%fast, %small) : (!single, tensor<16x16xf32>) -> ()
  }
  tile.grid (%p) in (%n) attributes {warps = 2} {
    %a = sched.undefined : !half
    // CHECK: sched.dot mma
    // expected-remark @+1 {{no wgmma: it needs 4, 8 or 12 warps}}
    %c = tile.dot %a, %a : !half, !half to !single
    "test.use"(%c) : (!single) -> ()
  }
}
