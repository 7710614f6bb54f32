// RUN: %alone %s --make-channels=stages=5 | FileCheck %s --implicit-check-not=sched.fetch

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
#acc = #layout.registers<register = [2 on 1 by 1, 8 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!acc = tensor<64x64xf32, #acc>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

// Small slots get more stages than were asked for, to have as many bytes in flight.
// CHECK: %[[PAIR:.*]] = sched.channel stages 14 attributes {by_warpgroup, flexible} : !sched.channel<!buffer, !buffer>
// CHECK: %[[HINTED:.*]] = sched.channel stages 3 attributes {flexible, hinted}
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  sched.launch %n cluster %n warps 4 {
    scf.for %k = %n to %n step %n : i64 {
      // Both operands of a dot travel in one slot.
      // CHECK: %[[FREE:.*]]:2 = sched.acquire %[[PAIR]]
      // CHECK-NEXT: sched.copy %{{.*}} to %[[FREE]]#0
      // CHECK-NEXT: sched.copy %{{.*}} to %[[FREE]]#1
      // CHECK-NEXT: %[[SLOT:.*]]:2 = sched.receive %[[PAIR]]
      // CHECK-NEXT: sched.dot wgmma %[[SLOT]]#0, %[[SLOT]]#1
      // CHECK-NEXT: sched.release %[[PAIR]] keep 0
      %a = sched.fetch %x[%n, %k] rows on 0 : <2, f16> to !b
      %b = sched.fetch %x[%k, %n] rows on 0 : <2, f16> to !b
      %d = sched.dot wgmma %a, %b : !b, !b to !acc

      // Rows past a stop are cleared on arrival.
      // CHECK: %[[OWN:.*]] = sched.receive %[[HINTED]]
      // CHECK-NEXT: sched.clear %[[OWN]] from
      // CHECK-NEXT: test.use
      // CHECK-NEXT: sched.release %[[HINTED]]
      %c = sched.fetch %x[%k, %k] rows %n on 0 {stages = 3} : <2, f16> to !b
      "test.use"(%c) : (!b) -> ()
    }
  }
}

// Four blocks would cut a fetch of 64 rows into boxes of 16. Two blocks take two fetches whole.
// CHECK-LABEL: @shared
// CHECK: sched.tensor_map %{{.*}} rows 16 on 0
// CHECK-COUNT-2: sched.tensor_map %{{.*}} rows 32 on 0
!short = !sched.buffer<tensor<32x64xf16>, <inner = 1, swizzle = 128>>
tile.kernel @shared {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  sched.launch %n cluster %n warps 4 {
    scf.for %k = %n to %n step %n : i64 {
      %a = sched.fetch %x[%n, %n] rows on 0 {shares = 4} : <2, f16> to !b
      "test.use"(%a) : (!b) -> ()
    }
    scf.for %k = %n to %n step %n : i64 {
      %b = sched.fetch %x[%n, %n] rows on 0 {shares = 2} : <2, f16> to !short
      %c = sched.fetch %x[%n, %n] rows on 0 {shares = 2} : <2, f16> to !short
      "test.use"(%b, %c) : (!short, !short) -> ()
    }
  }
}

// CHECK-LABEL: @fetches_first
// CHECK-COUNT-2: sched.channel stages
tile.kernel @fetches_first {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  sched.launch %n cluster %n warps 4 {
    %a = sched.fetch %x[%n, %n] rows on 0 : <2, f16> to !b
    %d = sched.dot wgmma %a, %a : !b, !b to !acc
    scf.for %k = %n to %n step %n : i64 {
      %b = sched.fetch %x[%k, %n] rows on 0 : <2, f16> to !b
      %e = sched.dot wgmma %b, %b : !b, !b to !acc
    }
  }
}
