// RUN: %alone %s --fetch-epilogues | FileCheck %s --implicit-check-not=tile.load

// The producer could not fetch early what the grid writes, and another team needs the slots.
// RUN: sed 's/tile.load %r/tile.load %y/' %s | %alone --fetch-epilogues | FileCheck %s --check-prefix=NONE
// RUN: sed 's/warps = 4/&, teams = 2/' %s | %alone --fetch-epilogues | FileCheck %s --check-prefix=NONE
// NONE-NOT: guest
// NONE: tile.load

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
#acc = #layout.registers<register = [2 on 1 by 1, 16 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>
!acc = tensor<64x128xf32, #acc>
!a = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
!b = !sched.buffer<tensor<64x128xf16>, <inner = 1, swizzle = 128>>

// The load sinks below the loop, and each chunk is stored before the next is read.
// CHECK: scf.for
// CHECK: scf.yield
// CHECK: sched.fetch {{.*}} {guest}
// CHECK: sched.read {{.*}} to tensor<64x64xf32
// CHECK: tile.store
// CHECK: sched.fetch {{.*}} {guest}
// CHECK: sched.read {{.*}} to tensor<64x64xf32
// CHECK: tile.store
tile.kernel @k {
  %n = tile.size "N"
  %zero = arith.constant 0 : i64
  %x = tile.tensor in "x"[%n, %n] facts #dense : <2, f16>
  %r = tile.tensor in "r"[%n, %n] facts #dense : <2, f32>
  %y = tile.tensor out "y"[%n, %n] facts #dense : <2, f32>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    %residual = tile.load %r[span 0 from %p to %n, span 1 from %zero to %n] : <2, f32> -> !acc
    %first = "test.make"() : () -> !acc
    %sum = scf.for %k = %zero to %n step %n iter_args(%acc = %first) -> (!acc) : i64 {
      %a = sched.fetch %x[%p, %k] rows on 0 : <2, f16> to !a
      %b = sched.fetch %x[%k, %zero] rows on 0 : <2, f16> to !b
      %next = sched.dot wgmma %a, %b plus(%acc : !acc) : !a, !b to !acc
      scf.yield %next : !acc
    }
    %both = arith.addf %sum, %residual : !acc
    tile.store %both, %y[span 0 from %p to %n, span 1 from %zero to %n] : !acc -> <2, f32>
  }
}
