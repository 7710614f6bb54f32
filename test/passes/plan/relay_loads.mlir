// RUN: %alone %s --relay-loads | FileCheck %s --implicit-check-not=sched.relay

#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
!t = tensor<64x64xf16, #layout.registers<register = [8 on 1 by 1, 4 on 0 by 16], lane = [8 on 1 by 8, 4 on 0 by 1], warp = [4 on 0 by 4]>>
!i = tensor<64xi64, #layout.registers<register = [4 on 0 by 16], lane = [8, 4 on 0 by 1], warp = [4 on 0 by 4]>>
!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>

tile.kernel @k {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %index = tile.tensor in "index"[%n] : <1, i64>
  %x = tile.tensor in "x"[%n, %c64] facts #dense : <2, f16>
  %y = tile.tensor inout "y"[%n, %c64] facts #dense : <2, f16>
  %odd = tile.tensor in "odd"[%n, %c64] : <2, f16>
  tile.grid (%p) in (%n) attributes {warps = 4} {
    scf.for %k = %c0 to %n step %c64 : i64 {
      %rows = tile.load %index[span 0 from %k to %n] : <1, i64> -> !i
      // CHECK: %[[ROWS:.*]] = tile.load %{{.*}}[gather
      // CHECK-NEXT: %[[BUFFER:.*]] = sched.relay %[[ROWS]]
      // CHECK-NEXT: "test.use"(%[[BUFFER]])
      %t0 = tile.load %x[gather 0 by %rows : !i, span 1 from %c0 to %c64] : <2, f16> -> !t
      %b0 = sched.alloc : !b
      sched.write %t0, %b0 at [0, 0] : !t, !b
      "test.use"(%b0) : (!b) -> ()

      %b = sched.alloc : !b
      // expected-remark @+1 {{no cp.async: it does not move in whole vectors of 16 bytes}}
      %t1 = tile.load %odd[gather 0 by %rows : !i, span 1 from %c0 to %c64] : <2, f16> -> !t
      sched.write %t1, %b at [0, 0] : !t, !b
      // expected-remark @+1 {{no cp.async: the tile is used outside dots too}}
      %t2 = tile.load %x[gather 0 by %rows : !i, span 1 from %c0 to %c64] : <2, f16> -> !t
      sched.write %t2, %b at [0, 0] : !t, !b
      tile.store %t2, %y[gather 0 by %rows : !i, span 1 from %c0 to %c64] : !t -> <2, f16>
      // expected-remark @+1 {{no cp.async: it depends on a tensor that the grid writes}}
      %t3 = tile.load %y[gather 0 by %rows : !i, span 1 from %c0 to %c64] : <2, f16> -> !t
      sched.write %t3, %b at [0, 0] : !t, !b
      %sums = tile.scan %rows axis 0 : !i
      // expected-remark @+1 {{no cp.async: its indices pass between threads}}
      %t4 = tile.load %x[gather 0 by %sums : !i, span 1 from %c0 to %c64] : <2, f16> -> !t
      sched.write %t4, %b at [0, 0] : !t, !b
    }
  }
}
