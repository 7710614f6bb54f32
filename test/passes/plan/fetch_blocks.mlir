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

// Rows past a stop need no clearing if they only make rows of a result that are not stored. They
// do if those are stored, if the store stops along its other axis, or if they are summed over.
// CHECK-LABEL: @past_a_stop
// CHECK: sched.fetch %{{.*}}] rows on 0
// CHECK-COUNT-3: sched.fetch %{{.*}}] rows %{{.*}} on 0
!sums = tensor<64x64xf32>
tile.kernel @past_a_stop {
  %n = tile.size "N"
  %h = tile.size "H"
  %zero = arith.constant 0 : i64
  %x = tile.tensor in "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %y = tile.tensor out "y"[%h, %h] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f32>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %other = "test.make"() : () -> !b
    %start = arith.addi %p, %h : i64
    %stop = arith.addi %h, %h : i64

    %t0 = tile.load %x[span 0 from %start to %stop, span 1 from %zero to %n] : <2, f16> -> !t
    %b0 = sched.alloc : !b
    sched.write %t0, %b0 at [0, 0] : !t, !b
    %d0 = sched.dot mma %b0, %other : !b, !b to !sums
    %e0 = math.exp %d0 : !sums
    tile.store %e0, %y[span 0 from %p to %h, span 1 from %zero to %h] : !sums -> <2, f32>

    %t1 = tile.load %x[span 0 from %start to %stop, span 1 from %zero to %n] : <2, f16> -> !t
    %b1 = sched.alloc : !b
    sched.write %t1, %b1 at [0, 0] : !t, !b
    %d1 = sched.dot mma %b1, %other : !b, !b to !sums
    tile.store %d1, %y[span 0 from %zero to %h, span 1 from %zero to %h] : !sums -> <2, f32>

    %t2 = tile.load %x[span 0 from %start to %stop, span 1 from %zero to %n] : <2, f16> -> !t
    %b2 = sched.alloc : !b
    sched.write %t2, %b2 at [0, 0] : !t, !b
    %d2 = sched.dot mma %b2, %other : !b, !b to !sums
    tile.store %d2, %y[span 0 from %zero to %h, span 1 from %p to %h] : !sums -> <2, f32>

    %t3 = tile.load %x[span 0 from %start to %stop, span 1 from %zero to %n] : <2, f16> -> !t
    %b3 = sched.alloc : !b
    sched.write %t3, %b3 at [0, 0] : !t, !b
    %d3 = sched.dot mma %other, %b3 : !b, !b to !sums
    tile.store %d3, %y[span 0 from %p to %h, span 1 from %p to %h] : !sums -> <2, f32>
  }
}
