// Each diagnostic of the sched dialect's verifiers.
// RUN: kiln-opt %s --split-input-file --verify-diagnostics -o /dev/null

// expected-error @+1 {{has no axis 1 to keep contiguous}}
%b = sched.alloc : !sched.buffer<tensor<8xf32>, <inner = 1, swizzle = 0>>

// -----

// expected-error @+1 {{does not divide into panels of 8 rows by 64 bytes}}
%b = sched.alloc : !sched.buffer<tensor<8x8xf32>, <inner = 1, swizzle = 64>>

// -----

%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 {
  sched.role warps 1 {
  }
  // expected-error @+1 {{follows a role, but roles end a launch}}
  sched.barrier
}

// -----

%n = sched.undefined : i64
// expected-error @+1 {{has 4 warps, but its roles take 1}}
sched.launch %n cluster %n warps 4 {
  sched.role warps 1 {
  }
}

// -----

%n = sched.undefined : i64
sched.launch %n cluster %n warps 4 {
  // expected-error @+1 {{but has 4 warps and 100}}
  sched.role warps 4 registers 100 {
  }
}

// -----

%n = sched.undefined : i64
// expected-error @+1 {{has results or attributes that do not suit 1 axes}}
%i = sched.program %n in (%n) {band = 8} : i64

// -----

%n = sched.undefined : i64
// expected-error @+1 {{needs a location, text and types, but got "text"}}
%buffer, %first = sched.report[%n] ["text"] : <1, ui64>

// -----

!b = !sched.buffer<tensor<8xf32>, <inner = 0, swizzle = 0>>
%b = sched.alloc : !b
// expected-error @+1 {{cannot see}}
%v = sched.view %b : !b to !sched.buffer<tensor<16xf32>, <inner = 0, swizzle = 0>>

// -----

!b = !sched.buffer<tensor<8xf32>, <inner = 0, swizzle = 0>>
%n = sched.undefined : i64
%b = sched.alloc : !b
// expected-error @+1 {{cannot pair 'i64' with 'tensor<8xf32>' through 1 offsets}}
sched.write %n, %b at [0] : i64, !b

// -----

!b = !sched.buffer<tensor<8xf32>, <inner = 0, swizzle = 0>>
%b = sched.alloc : !b
// expected-error @+1 {{needs a step other than zero for each offset, but got [0]}}
%t = sched.read %b at [0] step [0] : !b to tensor<8xf32>

// -----

!b = !sched.buffer<tensor<8xf32>, <inner = 0, swizzle = 0>>
%b = sched.alloc : !b
%o = sched.undefined : tensor<4xf32>
// expected-error @+1 {{completes 'tensor<8xf32>' from 'tensor<4xf32>'}}
%t = sched.read %b at [0] step [1] other(%o : tensor<4xf32>) : !b to tensor<8xf32>

// -----

!b = !sched.buffer<tensor<8xf32>, <inner = 0, swizzle = 0>>
%b = sched.alloc : !b
%i = sched.undefined : tensor<4xi64>
// expected-error @+1 {{gives 'tensor<8xf32>' for 'tensor<4xi64>'}}
%t = sched.gather %b[%i] axis 0 : !b, tensor<4xi64> to tensor<8xf32>

// -----

!b = !sched.buffer<tensor<8xf32>, <inner = 0, swizzle = 0>>
%b = sched.alloc : !b
%i = sched.undefined : tensor<4xi64>
// expected-error @+1 {{cannot index 'tensor<8xf32>' along axis 1}}
%t = sched.gather %b[%i] axis 1 : !b, tensor<4xi64> to tensor<4xf32>

// -----

!b = !sched.buffer<tensor<8xf32>, <inner = 0, swizzle = 0>>
%b = sched.alloc : !b
%i = sched.undefined : tensor<4xi64>
// expected-error @+1 {{counts in i32, but got 'tensor<8xf32>'}}
sched.count %b[%i] axis 0 : !b, tensor<4xi64>

// -----

%t = sched.undefined : tensor<32xf32>
// expected-error @+1 {{needs a tile with a layout and an axis 0}}
%p = sched.fold add %t axis 0 : tensor<32xf32> to tensor<1xf32>

// -----

!t = tensor<32xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = []>>
%t = sched.undefined : !t
// expected-error @+1 {{needs a result of shape [1], but got}}
%p = sched.fold add %t axis 0 : !t to !t

// -----

!t = tensor<64xf32, #layout.registers<register = [], lane = [32 on 0 by 2], warp = [2 on 0 by 1]>>
%t = sched.undefined : !t
// expected-error @+1 {{needs each warp to hold one range of axis 0}}
%s = sched.scan %t, %t axis 0 : !t, !t

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] : <2, f16>
  // expected-error @+1 {{needs an aligned tensor of at most 5 axes}}
  %map = sched.tensor_map %x rows 8 on 0 swizzle 32 : <2, f16>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  // expected-error @+1 {{cannot move boxes of 8 rows on axis 1 by 32 bytes}}
  %map = sched.tensor_map %x rows 8 on 1 swizzle 32 : <2, f16>
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 2 {
  // expected-error @+1 {{joins one role to one other, but 0 fill it and 2 drain it}}
  %c = sched.channel stages 2 : !sched.channel<!b>
  sched.role warps 1 {
    %s = sched.receive %c : !b
  }
  sched.role warps 1 {
    %s = sched.receive %c : !b
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
%t = sched.undefined : tensor<16x16xf16>
// expected-error @+1 {{needs a load that has no other user, and the one buffer of a sched.acquire}}
sched.copy_tile %t to %b : tensor<16x16xf16>, !b

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  sched.launch %n cluster %n warps 2 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    sched.role warps 1 {
      %s = sched.receive %c : !b
    }
    sched.role warps 1 {
      %s = sched.acquire %c : !b
      %t = tile.load %x[span 0 from %n to %n, span 1 from %n to %n] : <2, f16> -> tensor<8x16xf16>
      // expected-error @+1 {{cannot fill 'tensor<16x16xf16>' with 'tensor<8x16xf16>'}}
      sched.copy_tile %t to %s : tensor<8x16xf16>, !b
    }
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 2 {
  %c = sched.channel stages 2 : !sched.channel<!b>
  sched.role warps 1 {
    %s = sched.receive %c : !b
  }
  sched.role single warps 1 {
    // expected-error @+1 {{must give the buffers of its channel}}
    "sched.acquire"(%c) : (!sched.channel<!b>) -> ()
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 {
  %c = sched.channel stages 2 : !sched.channel<!b>
  sched.role single warps 1 {
    // expected-error @+1 {{belongs in a role that is not single}}
    %s = sched.receive %c : !b
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 2 {
  %c = sched.channel stages 2 : !sched.channel<!b>
  sched.role warps 1 {
    %s = sched.receive %c : !b
  }
  sched.role single warps 1 {
    // expected-error @+1 {{cannot send 'i64' through}}
    sched.send %n, %c : i64, !sched.channel<!b>
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
%b = sched.alloc : !b
// expected-error @+1 {{needs a buffer with panels, straight from a sched.receive}}
sched.clear %b from %n : !b

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
%map = sched.undefined : !sched.map
// expected-error @+1 {{needs its buffer straight from a sched.acquire}}
sched.copy %map[] to %b : !b

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %map = sched.tensor_map %x rows 16 on 0 swizzle 32 : <2, f16>
  sched.launch %n cluster %n warps 2 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    sched.role warps 1 {
      %s = sched.receive %c : !b
    }
    sched.role single warps 1 {
      %s = sched.acquire %c : !b
      // expected-error @+1 {{can multicast only into a multicast channel}}
      sched.copy multicast %map[%n, %n] to %s : !b
    }
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
%map = sched.undefined : !sched.map
sched.launch %n cluster %n warps 2 {
  %c = sched.channel stages 2 : !sched.channel<!b>
  sched.role warps 1 {
    %s = sched.receive %c : !b
  }
  sched.role single warps 1 {
    %s = sched.acquire %c : !b
    // expected-error @+1 {{needs its map straight from a sched.tensor_map}}
    sched.copy %map[%n, %n] to %s : !b
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %map = sched.tensor_map %x rows 16 on 0 swizzle 32 : <2, f16>
  sched.launch %n cluster %n warps 2 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    sched.role warps 1 {
      %s = sched.receive %c : !b
    }
    sched.role single warps 1 {
      %s = sched.acquire %c : !b
      // expected-error @+1 {{has 1 coordinates for rank 2}}
      sched.copy %map[%n] to %s : !b
    }
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %map = sched.tensor_map %x rows 16 on 0 swizzle 64 : <2, f16>
  sched.launch %n cluster %n warps 2 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    sched.role warps 1 {
      %s = sched.receive %c : !b
    }
    sched.role single warps 1 {
      %s = sched.acquire %c : !b
      // expected-error @+1 {{with boxes of 16 rows by 64 bytes}}
      sched.copy %map[%n, %n] to %s : !b
    }
  }
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
!t = tensor<16x16xf16, #layout.registers<register = [8 on 1 by 1], lane = [2 on 1 by 8, 16 on 0 by 1], warp = []>>
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %map = sched.tensor_map %x rows 16 on 0 swizzle 32 : <2, f16>
  %b = sched.alloc : !b
  %t = sched.undefined : !t
  // expected-error @+1 {{needs the accumulator layout}}
  sched.store_block %t, %map[%n, %n] through %b : !t, !b
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
!t = tensor<16x16xf16, #layout.registers<register = [2 on 1 by 1, 2 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = []>>
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  %map = sched.tensor_map %x rows 16 on 0 swizzle 32 : <2, f16>
  %b = sched.alloc : !b
  %t = sched.undefined : !t
  // expected-error @+1 {{needs pairs of boxes of 16 rows for each warp}}
  sched.store_block %t, %map[%n, %n] through %b : !t, !b
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
// expected-error @+1 {{cannot multiply [16, 16] by [16, 16] into [16, 32]}}
%d = sched.dot mma %b, %b : !b, !b to tensor<16x32xf32>

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
// expected-error @+1 {{can give a token, or only some columns, only as a wgmma}}
%d = sched.dot mma %b, %b : !b, !b to tensor<16x8xf32>

// -----

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
!t = tensor<64x32xf32, #layout.registers<register = [2 on 1 by 1, 4 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = [4 on 0 by 16]>>
%b = sched.alloc : !b
// expected-error @+1 {{takes only some columns where those are whole panels or groups of 8}}
%d = sched.dot wgmma %b, %b {first_column = 32} : !b, !b to !t

// -----

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
!token = !sched.token<tensor<64x64xf32>>
%b = sched.alloc : !b
%t = sched.dot wgmma %b, %b : !b, !b to !token
// expected-error @+1 {{needs a sched.wait for its accumulator}}
%d = sched.dot wgmma %b, %b plus(%t : !token) : !b, !b to tensor<64x64xf32>

// -----

!b = !sched.buffer<tensor<32x32xi8>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
// expected-error @+1 {{can be negated only on floats}}
%d = sched.dot mma %b, %b {negated} : !b, !b to tensor<32x32xi32>

// -----

// expected-error @+1 {{names no card that Kiln knows}}
tile.kernel @k attributes {sched.card = "sm_1"} {
}

// -----

%x = sched.undefined : f32
// expected-error @+1 {{cannot be marked "sched.rounded"}}
%y = arith.addf %x, %x {sched.rounded} : f32

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
%c = sched.undefined : i1
// expected-error @+1 {{needs an accumulator of type}}
%d = sched.dot mma %b, %b if %c : !b, !b to tensor<16x16xf32>

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
%a = sched.undefined : tensor<16x16xf16>
// expected-error @+1 {{cannot take 'tensor<16x16xf16>' from registers}}
%d = sched.dot fma %a, %b : tensor<16x16xf16>, !b to tensor<16x16xf32>

// -----

!b = !sched.buffer<tensor<16x16xf64>, <inner = 1, swizzle = 0>>
%b = sched.alloc : !b
// expected-error @+1 {{has no tensor-core form for f64}}
%d = sched.dot wgmma %b, %b : !b, !b to tensor<16x16xf64>

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
!t = tensor<16x16xf32, #layout.registers<register = [8 on 1 by 1], lane = [2 on 1 by 8, 16 on 0 by 1], warp = []>>
%b = sched.alloc : !b
// expected-error @+1 {{needs the accumulator layout}}
%d = sched.dot mma %b, %b : !b, !b to !t

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 0>>
%b = sched.alloc : !b
// expected-error @+1 {{needs swizzled operands in steps of 32 bytes}}
%d = sched.dot wgmma %b, %b : !b, !b to tensor<16x16xf32>

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
!t = tensor<16x16xf32, #layout.registers<register = [2 on 1 by 1, 2 on 1 by 8, 2 on 0 by 8], lane = [4 on 1 by 2, 8 on 0 by 1], warp = []>>
%b = sched.alloc : !b
// expected-error @+1 {{needs whole warpgroups along the rows and no padding}}
%d = sched.dot wgmma %b, %b : !b, !b to !t

// -----

%t = sched.undefined : !sched.token<tensor<8xf32>>
// expected-error @+1 {{must give the tiles of its tokens}}
"sched.wait"(%t) <{pending = 0 : i64}> : (!sched.token<tensor<8xf32>>) -> ()

// -----

%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 {
  sched.role single warps 1 {
    // expected-error @+1 {{has a tile in a role of a single thread}}
    %t = tile.iota : tensor<32xi64>
  }
}

// -----

!t = tensor<32xi64, #layout.registers<register = [], lane = [32 on 0 by 1], warp = []>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 4 {
  // expected-error @+1 {{needs a layout over 4 warps}}
  %t = tile.iota : !t
}

// -----

!t = tensor<64xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = [2 on 0 by 32]>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 2 {
  %t = sched.undefined : !t
  // expected-error @+1 {{runs along an axis that is spread over warps; sched.fold it first}}
  %s = tile.reduce add %t axis 0 : !t to f32
}

// -----

!flat = tensor<30xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = []>>
!square = tensor<5x6xf32, #layout.registers<register = [2 on 0 by 4], lane = [8 on 1 by 1, 4 on 0 by 1], warp = []>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 {
  %t = sched.undefined : !flat
  // expected-error @+1 {{cannot stay in the registers of}}
  %r = tile.reshape %t : !flat to !square
}

// -----

!t = tensor<16x16xf32, #layout.registers<register = [8 on 1 by 1], lane = [2 on 1 by 8, 16 on 0 by 1], warp = []>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 {
  %t = sched.undefined : !t
  // expected-error @+1 {{needs 'tensor<16x16xf32}}
  %r = tile.permute %t [1, 0] : !t to !t
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%b = sched.alloc : !b
// expected-error @+1 {{can be promoted only on two buffers of fp8}}
%d = sched.dot mma %b, %b {promoted} : !b, !b to tensor<16x16xf32>

// -----

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
%b = sched.alloc : !b
// expected-error @+1 {{cannot be issued in 3 pieces}}
%d = sched.dot wgmma %b, %b {pieces = 3} : !b, !b to tensor<64x64xf32>

// -----

tile.kernel @steps {
  %n = tile.size "N"
  %a = tile.tensor in "a"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  // expected-error @+1 {{boxes that reach over at most 256 rows, but got [3, 1]}}
  %map = sched.tensor_map %a rows 128 on 0 swizzle 128 {steps = array<i64: 3, 1>} : <2, f16>
}

// -----

tile.kernel @no_unit_axis {
  %n = tile.size "N"
  %a = tile.tensor in "a"[%n, %n] facts<unit_axis = -1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  // expected-error @+1 {{one of stride 1}}
  %map = sched.tensor_map %a rows 128 on 0 swizzle 128 : <2, f16>
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 {
  // expected-error @+1 {{has 1000 stages, which no card holds}}
  %c = sched.channel stages 1000 : !sched.channel<!b>
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 attributes {shared_bytes = 2080} {
  // expected-error @+1 {{needs 3072 bytes at a multiple of 256 within the launch's 2080, but is at 0}}
  %c = sched.channel stages 3 attributes {offset = 0, barriers = 2048} : !sched.channel<!b>
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 1, swizzle = 32>>
%n = sched.undefined : i64
sched.launch %n cluster %n warps 1 attributes {shared_bytes = 2048} {
  // expected-error @+1 {{needs 512 bytes at a multiple of 256 within the launch's 2048, but is at 16}}
  %b = sched.alloc at 16 : !b
}

// -----

%n = sched.undefined : i64
// expected-error @+1 {{plans for 33 blocks, but a multiprocessor holds 32}}
sched.launch %n cluster %n warps 1 attributes {resident = 33} {
}

// -----

!b = !sched.buffer<tensor<16x16xf16>, <inner = 0, swizzle = 32>>
tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <2, f16>
  sched.launch %n cluster %n warps 1 {
    %c = sched.channel stages 2 : !sched.channel<!b>
    %s = sched.acquire %c : !b
    %t = tile.load %x[span 0 from %n to %n, span 1 from %n to %n] : <2, f16> -> tensor<16x16xf16>
    // expected-error @+1 {{needs vectors of 16 bytes that are contiguous in the tensor and the buffer}}
    sched.copy_tile %t to %s : tensor<16x16xf16>, !b
  }
}
