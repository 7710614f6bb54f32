// RUN: %alone %s --fetch-blocks | FileCheck %s
// RUN: sed '/^tile.kernel/s/{$/attributes {sched.card = "sm_80"} {/; /remark/d' %s \
// RUN:   | %alone --fetch-blocks > %t
// RUN: not grep sched.fetch %t

!t = tensor<64x64xf16>
!b = !sched.buffer<!t, <inner = 1, swizzle = 128>>

// A load that has other users is read back from the fetched buffer.
// CHECK-LABEL: @fetched
// CHECK: %[[BUFFER:.*]] = sched.fetch %{{.*}} rows on 0
// CHECK: sched.read %[[BUFFER]]
// CHECK-NOT: sched.write
tile.kernel @fetched {
  %n = tile.size "N"
  %zero = arith.constant 0 : i64
  %x = tile.tensor in "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %t = tile.load %x[span 0 from %p to %n, span 1 from %zero to %n] : <2, f16> -> !t
    %b = sched.alloc : !b
    sched.write %t, %b at [0, 0] : !t, !b
    %d = sched.dot mma %b, %b : !b, !b to tensor<64x64xf32>
    "test.use"(%t) : (!t) -> ()
  }
}

// CHECK-LABEL: @not_fetched
// CHECK-NOT: sched.fetch
tile.kernel @not_fetched {
  %n = tile.size "N"
  %zero = arith.constant 0 : i64
  %one = arith.constant 1.0 : f16
  %x = tile.tensor in "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %y = tile.tensor inout "y"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %odd = tile.tensor in "odd"[%n, %n] facts<unit_axis = 1, aligned = false, whole_vectors = false, small = true> : <2, f16>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %b = sched.alloc : !b
    // expected-remark @+1 {{no TMA load: the tensor's address and strides are not all multiples of 16 bytes}}
    %t0 = tile.load %odd[span 0 from %p to %n, span 1 from %zero to %n] : <2, f16> -> !t
    sched.write %t0, %b at [0, 0] : !t, !b
    // expected-remark @+1 {{no TMA load: the contiguous span is not known to start at a multiple of 16 bytes}}
    %t1 = tile.load %x[span 0 from %zero to %n, span 1 from %p to %n] : <2, f16> -> !t
    sched.write %t1, %b at [0, 0] : !t, !b
    // expected-remark @+1 {{no TMA load: a span may stop before the tensor does}}
    %t2 = tile.load %x[span 0 from %zero to %n, span 1 from %zero to %p] : <2, f16> -> !t
    sched.write %t2, %b at [0, 0] : !t, !b
    // expected-remark @+1 {{no TMA load: its fill is not zero}}
    %t3 = tile.load %x[span 0 from %p to %n, span 1 from %zero to %n] fill(%one : f16) : <2, f16> -> !t
    sched.write %t3, %b at [0, 0] : !t, !b
    %mask = sched.undefined : tensor<64x64xi1>
    // expected-remark @+1 {{no TMA load: it has a mask}}
    %t4 = tile.load %x[span 0 from %p to %n, span 1 from %zero to %n] mask(%mask : tensor<64x64xi1>) : <2, f16> -> !t
    sched.write %t4, %b at [0, 0] : !t, !b
    %rows = tile.iota : tensor<64xi64>
    %row = tile.reduce max %rows axis 0 : tensor<64xi64> to i64
    // expected-remark @+1 {{no TMA load: its position, or whether it runs, depends on a tile}}
    %t5 = tile.load %x[span 0 from %row to %n, span 1 from %zero to %n] : <2, f16> -> !t
    sched.write %t5, %b at [0, 0] : !t, !b
    // expected-remark @+1 {{no TMA load: the grid writes this tensor}}
    %t6 = tile.load %y[span 0 from %p to %n, span 1 from %zero to %n] : <2, f16> -> !t
    sched.write %t6, %b at [0, 0] : !t, !b
    %d = sched.dot mma %b, %b : !b, !b to tensor<64x64xf32>
    tile.store %one, %y[%p, %p] : f16 -> <2, f16>
  }
}
