// c = a bᵀ, in tiles of 128 x 256. One thread fetches the operands into a ring of four slots, and
// two warpgroups multiply them, 64 rows each.

!a = !sched.buffer<tensor<128x64xbf16>, <inner = 1, swizzle = 128>>
!b = !sched.buffer<tensor<256x64xbf16>, <inner = 1, swizzle = 128>>
!b_transposed = !sched.buffer<tensor<64x256xbf16>, <inner = 0, swizzle = 128>>
!ring = !sched.channel<!a, !b>
// Two boxes of 16 x 64 for each of the eight warps.
!staging = !sched.buffer<tensor<256x64xbf16>, <inner = 1, swizzle = 128>>

// Where wgmma leaves each element of its result.
#fragments = #layout.registers<register = [2 on 1 by 1, 32 on 1 by 8, 2 on 0 by 8],
                               lane = [4 on 1 by 2, 8 on 0 by 1], warp = [8 on 0 by 16]>
!sum = tensor<128x256xf32, #fragments>
!running = !sched.token<!sum>
!result = tensor<128x256xbf16, #fragments>

tile.kernel @matmul_by_hand {
  %M = tile.size "M"
  %N = tile.size "N"
  %K = tile.size "K"
  // Each call checks these facts. An aligned tensor is not empty, so the loops over K do run.
  %a = tile.tensor in "a"[%M, %K]
      facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, bf16>
  %b = tile.tensor in "b"[%N, %K]
      facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, bf16>
  %c = tile.tensor out "c"[%M, %N]
      facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, bf16>
  %a_map = sched.tensor_map %a rows 128 on 0 swizzle 128 : <2, bf16>
  %b_map = sched.tensor_map %b rows 128 on 0 swizzle 128 : <2, bf16>
  %c_map = sched.tensor_map %c rows 16 on 0 swizzle 128 : <2, bf16>

  %zero = arith.constant 0 : i64
  %pair = arith.constant 2 : i64
  %BK = arith.constant 64 : i64
  %BM = arith.constant 128 : i64
  %BN = arith.constant 256 : i64
  // Two blocks, one above the other, share each fetch of b. TMA clips a last one that is past M.
  %blocks_down = tile.ceildiv %M, %BM : i64
  %pairs_down = tile.ceildiv %blocks_down, %pair : i64
  %down = arith.muli %pairs_down, %pair : i64
  %across = tile.ceildiv %N, %BN : i64
  %tiles = arith.muli %down, %across : i64

  sched.launch persistent %tiles cluster %pair warps 12 {
    %ring = sched.channel stages 4 attributes {by_warpgroup, multicast} : !ring
    %first = sched.block_index
    %blocks = sched.block_count

    sched.role warps 8 registers 232 {
      %staging = sched.alloc : !staging
      scf.for %tile = %first to %tiles step %blocks : i64 {
        %start = sched.undefined : !running
        %running = scf.for %k = %zero to %K step %BK iter_args(%acc = %start) -> (!running) : i64 {
          %left, %rows = sched.receive %ring : !a, !b
          %right = sched.view %rows : !b to !b_transposed
          %later = arith.cmpi ne, %k, %zero : i64
          %next = sched.dot wgmma %left, %right plus(%acc : !running) if %later
              : !a, !b_transposed to !running
          // This iteration's dot runs on. The one before has to finish before its slot is refilled.
          sched.wait pending 1
          sched.release %ring keep 1 : !ring
          scf.yield %next : !running
        }
        %total = sched.wait pending 0 %running : !running
        sched.release %ring keep 0 : !ring

        %i, %j = sched.program %tile in (%down, %across) {band = 16, cluster_axis = 0} : i64, i64
        %m = arith.muli %i, %BM : i64
        %n = arith.muli %j, %BN : i64
        %rounded = tile.cast %total : !sum to !result
        sched.store_block %rounded, %c_map[%m, %n] through %staging : !result, !staging
      }
    }

    sched.role single warps 4 registers 40 {
      scf.for %tile = %first to %tiles step %blocks : i64 {
        %i, %j = sched.program %tile in (%down, %across) {band = 16, cluster_axis = 0} : i64, i64
        %m = arith.muli %i, %BM : i64
        %n = arith.muli %j, %BN : i64
        scf.for %k = %zero to %K step %BK : i64 {
          %left, %rows = sched.acquire %ring : !a, !b
          sched.copy %a_map[%m, %k] to %left : !a
          sched.copy multicast %b_map[%n, %k] to %rows : !b
        }
      }
    }
  }
}
