// RUN: %alone %s --synchronize | FileCheck %s --implicit-check-not=sched.barrier

!t = tensor<128xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = [4 on 0 by 32]>>
!b = !sched.buffer<tensor<128xf32>, <inner = 0, swizzle = 0>>

// One barrier serves both writes, and reads need none between them.
// CHECK-LABEL: @shared
// CHECK-COUNT-2: sched.write
// CHECK-NEXT: sched.barrier{{$}}
// CHECK-COUNT-2: sched.read
tile.kernel @shared {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 attributes {shared_bytes = 8192} {
    %t = sched.undefined : !t
    %a = sched.alloc at 0 : !b
    %b = sched.alloc at 512 : !b
    sched.write %t, %a at [0] : !t, !b
    sched.write %t, %b at [0] : !t, !b
    %u = sched.read %a at [0] step [1] : !b to !t
    %v = sched.read %b at [0] step [1] : !b to !t
  }
}

// A write must also wait for the previous iteration's read.
// CHECK-LABEL: @around_a_loop
// CHECK: scf.for
// CHECK-NEXT: sched.barrier
// CHECK-NEXT: sched.write
// CHECK-NEXT: sched.barrier
// CHECK-NEXT: sched.read
tile.kernel @around_a_loop {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 attributes {shared_bytes = 8192} {
    %t = sched.undefined : !t
    %a = sched.alloc at 0 : !b
    scf.for %i = %n to %n step %n : i64 {
      sched.write %t, %a at [0] : !t, !b
      %u = sched.read %a at [0] step [1] : !b to !t
    }
  }
}

// A thread that stores what it loaded waits for nobody, but one that loads other elements does.
// CHECK-LABEL: @global
// CHECK: tile.load
// CHECK-NEXT: tile.store
// CHECK-NEXT: sched.barrier
// CHECK-NEXT: tile.load
tile.kernel @global {
  %n = tile.size "N"
  %i = tile.scalar "i" : i64
  %j = tile.scalar "j" : i64
  %x = tile.tensor inout "x"[%n] : <1, f32>
  sched.launch %n cluster %n warps 4 attributes {shared_bytes = 8192} {
    %t = tile.load %x[span 0 from %i to %n] : <1, f32> -> !t
    tile.store %t, %x[span 0 from %i to %n] : !t -> <1, f32>
    %u = tile.load %x[span 0 from %j to %n] : <1, f32> -> !t
  }
}

// CHECK-LABEL: @hand_over
// CHECK: sched.barrier
// CHECK-NEXT: tile.atomic
// CHECK-NEXT: sched.barrier
tile.kernel @hand_over {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, i64>
  sched.launch %n cluster %n warps 4 attributes {shared_bytes = 8192} {
    %old = tile.atomic add %n, %x[%n] acq_rel : i64 -> <1, i64>
  }
}

#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!operand = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// CHECK-LABEL: @proxy
// CHECK: sched.write
// CHECK-NEXT: sched.barrier proxy
// CHECK-NEXT: sched.dot wgmma
tile.kernel @proxy {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 4 attributes {shared_bytes = 8192} {
    %t = sched.undefined : tensor<64x64xf16, #acc>
    %a = sched.alloc at 0 : !operand
    sched.write %t, %a at [0, 0] : tensor<64x64xf16, #acc>, !operand
    %d = sched.dot wgmma %a, %a : !operand, !operand to tensor<64x64xf32, #acc>
  }
}
