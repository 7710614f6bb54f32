// C = A B^T on aligned, row-major tensors, in tiles of 128 x 256 x 64.
!acc = tensor<128x256xf32>
tile.kernel @matmul attributes {sched.card = "sm_90a"} {
  %M = tile.size "M"
  %N = tile.size "N"
  %K = tile.size "K"
  %a = tile.tensor in "a"[%M, %K] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, bf16>
  %b = tile.tensor in "b"[%N, %K] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, bf16>
  %c = tile.tensor out "c"[%M, %N] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, bf16>
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %c128 = arith.constant 128 : i64
  %c256 = arith.constant 256 : i64
  %zero = arith.constant 0.0 : f32
  %rows = tile.ceildiv %M, %c128 : i64
  %columns = tile.ceildiv %N, %c256 : i64
  tile.grid (%i, %j) in (%rows, %columns) {
    %m = arith.muli %i, %c128 : i64
    %n = arith.muli %j, %c256 : i64
    %zeros = tile.broadcast %zero [] : f32 to !acc
    %sum = scf.for %k = %c0 to %K step %c64 iter_args(%acc = %zeros) -> (!acc) : i64 {
      %x = tile.load %a[span 0 from %m to %M, span 1 from %k to %K] : <2, bf16> -> tensor<128x64xbf16>
      %y = tile.load %b[span 0 from %n to %N, span 1 from %k to %K] : <2, bf16> -> tensor<256x64xbf16>
      %t = tile.permute %y [1, 0] : tensor<256x64xbf16> to tensor<64x256xbf16>
      %d = tile.dot %x, %t plus(%acc : !acc) : tensor<128x64xbf16>, tensor<64x256xbf16> to !acc
      scf.yield %d : !acc
    }
    %result = tile.cast %sum : !acc to tensor<128x256xbf16>
    tile.store %result, %c[span 0 from %m to %M, span 1 from %n to %N] : tensor<128x256xbf16> -> <2, bf16>
  }
}
