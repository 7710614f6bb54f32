// RUN: %alone %s --store-blocks | FileCheck %s --implicit-check-not=sched.store_block

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!acc = tensor<64x64xf32, #acc>
!rows = tensor<64x64xf32, #layout.registers<register = [4 on 1 by 1, 8 on 0 by 8], lane = [16 on 1 by 4, 2 on 0 by 1], warp = [4 on 0 by 2]>>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

tile.kernel @k {
  %n = tile.size "N"
  %any = tile.scalar "any" : i64
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %plain = tile.tensor out "plain"[%n, %n] facts #dense : <2, f32>
  %updated = tile.tensor inout "updated"[%n, %n] facts #dense : <2, f32>
  %summed = tile.tensor inout "summed"[%n, %n] facts #dense : <2, f32>
  %reread = tile.tensor inout "reread"[%n, %n] facts #dense : <2, f32>
  %other = tile.tensor out "other"[%n, %n] facts #dense : <2, f32>
  %ragged = tile.tensor out "ragged"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = false, small = true> : <2, f32>
  // CHECK: %[[MAP:.*]] = sched.tensor_map %{{.*}} rows 16 on 0
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %b = sched.alloc : !b
    // CHECK: %[[ACC:.*]] = sched.dot
    // CHECK-NEXT: sched.store_block %[[ACC]], %[[MAP]]{{.*}} through %[[STAGING:[0-9]+]]
    %d = sched.dot wgmma %b, %b : !b, !b to !acc
    %t = sched.convert %d : !acc to !rows
    tile.store %t, %plain[span 0 from %p to %n, span 1 from %c0 to %n] : !rows -> <2, f32>

    // A load may come before the store, and sums may meet each other.
    // CHECK: sched.store_block %[[ACC]], {{.*}} through %[[STAGING]]
    // CHECK-COUNT-2: sched.store_block add
    %before = tile.load %updated[span 0 from %p to %n, span 1 from %c0 to %n] : <2, f32> -> !acc
    tile.store %d, %updated[span 0 from %p to %n, span 1 from %c0 to %n] : !acc -> <2, f32>
    %old = tile.atomic add %d, %summed[span 0 from %p to %n, span 1 from %c0 to %n] : !acc -> <2, f32>
    %older = tile.atomic add %d, %summed[span 0 from %p to %n, span 1 from %c0 to %n] : !acc -> <2, f32>

    // expected-remark @+1 {{no TMA store: the grid has another access to this tensor}}
    tile.store %d, %reread[span 0 from %p to %n, span 1 from %c0 to %n] : !acc -> <2, f32>
    %after = tile.load %reread[span 0 from %p to %n, span 1 from %c0 to %n] : <2, f32> -> !acc
    // expected-remark @+1 {{no TMA store: the tensor's rows are not a multiple of 16 bytes long}}
    tile.store %d, %ragged[span 0 from %p to %n, span 1 from %c0 to %n] : !acc -> <2, f32>
    // expected-remark @+1 {{no TMA store: an index may be negative}}
    tile.store %d, %other[span 0 from %any to %n, span 1 from %c0 to %n] : !acc -> <2, f32>
    // expected-remark @+1 {{no TMA store: the tensor is not contiguous along the rows that the tensor cores give}}
    tile.store %d, %other[span 1 from %p to %n, span 0 from %c0 to %n] : !acc -> <2, f32>
    scf.for %j = %c0 to %n step %c1 : i64 {
      // expected-remark @+1 {{no TMA store: a program may store to an element twice}}
      tile.store %d, %other[span 0 from %j to %n, span 1 from %c0 to %n] : !acc -> <2, f32>
    }
  }
}
