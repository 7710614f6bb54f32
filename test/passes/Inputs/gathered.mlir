// A loop that multiplies gathered rows by their own transpose.
!acc = tensor<64x64xf32>
!rows = tensor<64x64xf16>
tile.kernel @gathered {
  %N = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %zero = arith.constant 0.0 : f32
  %index = tile.tensor in "index"[%N] : <1, i64>
  %x = tile.tensor in "x"[%N, %c64] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %y = tile.tensor out "y"[%c64, %c64] : <2, f32>
  tile.grid (%p) in (%N) {
    %zeros = tile.broadcast %zero [] : f32 to !acc
    %sum = scf.for %k = %c0 to %N step %c64 iter_args(%acc = %zeros) -> (!acc) : i64 {
      %rows = tile.load %index[span 0 from %k to %N] : <1, i64> -> tensor<64xi64>
      %a = tile.load %x[gather 0 by %rows : tensor<64xi64>, span 1 from %c0 to %c64] : <2, f16> -> !rows
      %b = tile.permute %a [1, 0] : !rows to !rows
      %d = tile.dot %a, %b plus(%acc : !acc) : !rows, !rows to !acc
      scf.yield %d : !acc
    }
    tile.store %sum, %y[span 0 from %c0 to %c64, span 1 from %c0 to %c64] : !acc -> <2, f32>
  }
}
