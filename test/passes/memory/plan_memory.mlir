// RUN: %alone %s --plan-memory | FileCheck %s

!b = !sched.buffer<tensor<4096xf32>, <inner = 0, swizzle = 0>>

// CHECK-LABEL: @reuse
// CHECK: shared_bytes = 32768
tile.kernel @reuse {
  %n = tile.size "N"
  %x = arith.constant 0.0 : f32
  sched.launch %n cluster %n warps 1 {
    // CHECK: sched.alloc at 0
    %outer = sched.alloc : !b
    scf.for %i = %n to %n step %n : i64 {
      sched.write %x, %outer at [0] : f32, !b
      // The next iteration still uses the outer buffer.
      // CHECK: sched.alloc at 16384
      %inner = sched.alloc : !b
      sched.write %x, %inner at [0] : f32, !b
    }
    // CHECK: sched.alloc at 0
    %later = sched.alloc : !b
    sched.write %x, %later at [0] : f32, !b
  }
}

// -----

!b = !sched.buffer<tensor<64xf32>, <inner = 0, swizzle = 0>>

// Sharing bytes would cost a barrier, which buffers this small do not repay.
// CHECK-LABEL: @apart
// CHECK: sched.alloc at 0
// CHECK: sched.alloc at 256
tile.kernel @apart {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 1 {
    %first = sched.alloc : !b
    %second = sched.alloc : !b
  }
}

// -----

!b = !sched.buffer<tensor<256x64xf16>, <inner = 1, swizzle = 128>>

// Seven slots of 32 KiB fit, and only the flexible channel gives any up.
// CHECK-LABEL: @stages
// CHECK: shared_bytes = 229488
// CHECK: sched.channel stages 2 attributes {barriers = 229376 : i64, flexible, offset = 0 : i64}
// CHECK: sched.channel stages 5 attributes {barriers = 229408 : i64, offset = 65536 : i64}
tile.kernel @stages {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 2 {
    %flexible = sched.channel stages 8 attributes {flexible} : !sched.channel<!b>
    %fixed = sched.channel stages 5 : !sched.channel<!b>
    sched.role warps 1 {
      %a = sched.receive %flexible : !b
      %b = sched.receive %fixed : !b
    }
    sched.role single warps 1 {
      %a = sched.acquire %flexible : !b
      %b = sched.acquire %fixed : !b
    }
  }
}

// -----

!b = !sched.buffer<tensor<32768xf32>, <inner = 0, swizzle = 0>>

// A role that touches no buffer does not keep those of another from sharing bytes.
// CHECK-LABEL: @roles
// CHECK-COUNT-2: sched.alloc at 0
tile.kernel @roles {
  %n = tile.size "N"
  %x = arith.constant 0.0 : f32
  sched.launch %n cluster %n warps 2 {
    sched.role warps 1 {
      %first = sched.alloc : !b
      sched.write %x, %first at [0] : f32, !b
      %second = sched.alloc : !b
      sched.write %x, %second at [0] : f32, !b
    }
    sched.role warps 1 {
    }
  }
}

// -----

!b = !sched.buffer<tensor<256x64xf16>, <inner = 1, swizzle = 128>>

// CHECK-LABEL: @hinted
// CHECK: sched.channel stages 7
tile.kernel @hinted {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 1 {
    // expected-remark @+1 {{7 stages, not 9: shared memory holds no more}}
    %c = sched.channel stages 9 attributes {flexible, hinted} : !sched.channel<!b>
    sched.role warps 1 {
    }
  }
}

// -----

!b = !sched.buffer<tensor<256x64xf16>, <inner = 1, swizzle = 128>>

tile.kernel @too_large {
  %n = tile.size "N"
  // expected-error @+1 {{needs 262272 bytes of shared memory, but the limit is 232448}}
  sched.launch %n cluster %n warps 1 {
    // expected-note @+1 {{262144 bytes for 8 stages of [256, 64] of f16}}
    %c = sched.channel stages 8 : !sched.channel<!b>
    sched.role warps 1 {
    }
  }
}
