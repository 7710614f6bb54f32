// Each diagnostic of the tile dialect's verifiers.
// RUN: kiln-opt %s --split-input-file --verify-diagnostics -o /dev/null

tile.kernel @k {
  %n = tile.size "N"
  // expected-error @+1 {{has 1 extents for rank 2}}
  %x = tile.tensor in "x"[%n] : <2, f32>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  // expected-error @+1 {{has unit axis 1 for rank 1}}
  %x = tile.scratch [%n] facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true> : <1, f32>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  tile.grid (%i) in (%n) {
    // expected-error @+1 {{belongs in a kernel's host code}}
    %x = tile.scratch [%n] : <1, f32>
  }
}

// -----

%a = sched.undefined : i1
// expected-error @+1 {{belongs in a kernel's host code}}
tile.check %a, "why"

// -----

tile.kernel @k {
  %n = tile.size "N"
  // expected-error @+1 {{has 2 axes and 1 indices}}
  "tile.grid"(%n, %n) ({
  ^bb0(%i: i64):
  }) : (i64, i64) -> ()
}

// -----

%a = sched.undefined : i64
// expected-error @+1 {{has 1 pieces of text and 1 flags for 1 values}}
tile.print [""] [false] %a : i64

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  %c = sched.undefined : i1
  %y = arith.select %c, %x, %x : !tile.memory<1, f32>
  // expected-error @+1 {{needs a tensor that has not passed through control flow}}
  %v = tile.load %y[%n] : <1, f32> -> f32
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  // expected-error @+1 {{has 2 subscripts for rank 1}}
  %v = tile.load %x[%n, %n] : <1, f32> -> f32
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  // expected-error @+1 {{has 0 stops for 1 spans}}
  %v = "tile.load"(%x, %n) <{axes = array<i64: 0>, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (!tile.memory<1, f32>, i64) -> tensor<4xf32>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  %i = sched.undefined : tensor<4xi64>
  // expected-error @+1 {{needs a point of shape [], but got [4]}}
  %v = "tile.load"(%x, %i) <{axes = array<i64: -1>, operandSegmentSizes = array<i32: 1, 1, 0, 0, 0>}> : (!tile.memory<1, f32>, tensor<4xi64>) -> f32
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  // expected-error @+1 {{moves 'i32' elements, but the tensor holds 'f32'}}
  %v = tile.load %x[%n] : <1, f32> -> i32
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  %c = sched.undefined : i1
  // expected-error @+1 {{needs a mask of shape [4], but got []}}
  %v = tile.load %x[span 0 from %n to %n] mask(%c : i1) : <1, f32> -> tensor<4xf32>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  // expected-error @+1 {{has axis 1, but the tile has 1 axes}}
  %v = tile.load %x[span 1 from %n to %n] : <1, f32> -> tensor<4xf32>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  %i = sched.undefined : tensor<8xi64>
  // expected-error @+1 {{needs indices of shape [4], but got [8]}}
  %v = tile.load %x[gather 0 by %i : tensor<8xi64>] : <1, f32> -> tensor<4xf32>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  // expected-error @+1 {{has no subscript along tile axis 1}}
  %v = tile.load %x[span 0 from %n to %n] : <1, f32> -> tensor<4x8xf32>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, f32>
  // expected-error @+1 {{has a fill of type 'i64' for 'f32'}}
  %v = tile.load %x[%n] fill(%n : i64) : <1, f32> -> f32
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n] : <1, i64>
  // expected-error @+1 {{writes the input x}}
  tile.store %n, %x[%n] : i64 -> <1, i64>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, i64>
  // expected-error @+1 {{needs an expected value of type 'i64' for cas}}
  %v = tile.atomic cas %n, %x[%n] : i64 -> <1, i64>
}

// -----

tile.kernel @k {
  %n = tile.size "N"
  %x = tile.tensor inout "x"[%n] : <1, i1>
  %c = sched.undefined : i1
  // expected-error @+1 {{cannot update 'i1' elements}}
  %v = tile.atomic add %c, %x[%n] : i1 -> <1, i1>
}

// -----

%a = sched.undefined : f32
// expected-error @+1 {{needs integers, but got 'f32'}}
%r = tile.next_pow2 %a : f32

// -----

%a = sched.undefined : i32
// expected-error @+1 {{needs floats, but got 'i32'}}
%r = tile.exp2 %a : i32

// -----

%a = sched.undefined : i32
// expected-error @+1 {{needs a float on one side and no i1, but got 'i32' and 'i64'}}
%r = tile.cast %a : i32 to i64

// -----

%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs 2 increasing axes, but got [1, 0]}}
%r = tile.broadcast %a [1, 0] : tensor<4x8xf32> to tensor<8x4xf32>

// -----

%a = sched.undefined : tensor<4x4xf32>
// expected-error @+1 {{needs 2 increasing axes, but got [0, 0]}}
%r = tile.broadcast %a [0, 0] : tensor<4x4xf32> to tensor<4x4xf32>

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{cannot stretch 4 to 8}}
%r = tile.broadcast %a [1] : tensor<4xf32> to tensor<4x8xf32>

// -----

%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs an order of 2 axes, but got [1, 1]}}
%r = tile.permute %a [1, 1] : tensor<4x8xf32> to tensor<8x8xf32>

// -----

%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs a result of shape [8, 4], but got [4, 8]}}
%r = tile.permute %a [1, 0] : tensor<4x8xf32> to tensor<4x8xf32>

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{turns 4 elements into 6}}
%r = tile.reshape %a : tensor<4xf32> to tensor<2x3xf32>

// -----

%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs a start, a step and a result extent for each of 2 axes}}
%r = tile.slice %a from [0] step [1] : tensor<4x8xf32> to tensor<4x8xf32>

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{reaches index 5 of an axis of 4}}
%r = tile.slice %a from [1] step [2] : tensor<4xf32> to tensor<3xf32>

// -----

%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs a source of shape [4, 9], but got [4, 8]}}
%r = tile.concat %a, %a axis 0 : tensor<4x8xf32>, tensor<4x8xf32> to tensor<8x9xf32>

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{joins 8 elements along the axis into}}
%r = tile.concat %a, %a axis 0 : tensor<4xf32>, tensor<4xf32> to tensor<9xf32>

// -----

%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs a result of shape [4], but got [8]}}
%r = tile.reduce add %a axis 1 : tensor<4x8xf32> to tensor<8xf32>

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{has axis 1, but the tile has 1 axes}}
%r = tile.scan %a axis 1 : tensor<4xf32>

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{needs a combiner from 'f32', 'f32' to 'f32'}}
%r = tile.sweep (%a : tensor<4xf32>) axis 0 to f32 {
^bb0(%x: f32):
  tile.yield %x : f32
}

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{needs results of shape [4], but got []}}
%r = tile.sweep running (%a : tensor<4xf32>) axis 0 to f32 {
^bb0(%x: f32, %y: f32):
  tile.yield %x : f32
}

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{with i1 for a mask}}
%r:2 = tile.sweep masked (%a, %a : tensor<4xf32>, tensor<4xf32>) axis 0 to f32, f32 {
^bb0(%x: f32, %y: f32):
  tile.yield %x : f32
}

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{which are for the two steps of a tile with a layout}}
%r = tile.sweep per_warp (%a : tensor<4xf32>) axis 0 to tensor<2xf32> {
^bb0(%x: f32, %y: f32):
  tile.yield %x : f32
}

// -----

%a = sched.undefined : tensor<4xf32>
%r = tile.sweep (%a : tensor<4xf32>) axis 0 to f32 {
^bb0(%x: f32, %y: f32):
  // expected-error @+1 {{is in a combiner, which holds only arithmetic on scalars}}
  %i = tile.iota : tensor<4xi64>
  tile.yield %x : f32
}

// -----

%i = sched.undefined : tensor<3x2xi64>
%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs an index of shape [4, 2], but got [3, 2]}}
%r = tile.take %a[%i] axis 1 : tensor<4x8xf32>, tensor<3x2xi64> to tensor<3x2xf32>

// -----

%a = sched.undefined : tensor<4xf32>
// expected-error @+1 {{keeps 5 of 4 elements}}
%v, %i = tile.sort %a axis 0 : tensor<4xf32> to tensor<5xf32>, tensor<5xi64>

// -----

%a = sched.undefined : tensor<4x8xi64>
// expected-error @+1 {{needs a result of shape [4, 16], but got [2, 16]}}
%r = tile.histogram %a axis 1 : tensor<4x8xi64> to tensor<2x16xi32>

// -----

%a = sched.undefined : tensor<4x8xf32>
// expected-error @+1 {{needs matrices with matching inner sizes, but got [4, 8] and [4, 8]}}
%r = tile.dot %a, %a : tensor<4x8xf32>, tensor<4x8xf32> to tensor<4x8xf32>

// -----

%a = sched.undefined : tensor<4x4xf16>
// expected-error @+1 {{cannot multiply f16 by f16 into f16}}
%r = tile.dot %a, %a : tensor<4x4xf16>, tensor<4x4xf16> to tensor<4x4xf16>

// -----

%a = sched.undefined : tensor<4x4xf16>
// expected-error @+1 {{adds 'tensor<4x4xf16>' to 'tensor<4x4xf32>'}}
%r = tile.dot %a, %a plus(%a : tensor<4x4xf16>) : tensor<4x4xf16>, tensor<4x4xf16> to tensor<4x4xf32>

// -----

%a = sched.undefined : tensor<4x2xf16>
%m = sched.undefined : tensor<4x1xi8>
// expected-error @+1 {{needs a multiple of 8 terms to be sparse, but got 4}}
%r = tile.dot %a, %a sparse(%m : tensor<4x1xi8>) : tensor<4x2xf16>, tensor<4x2xf16> to tensor<4x2xf32>

// -----

%a = sched.undefined : tensor<4x4xf16>
%m = sched.undefined : tensor<4x2xi8>
%b = sched.undefined : tensor<8x2xf16>
// expected-error @+1 {{needs metadata of shape [4, 1], but got [4, 2]}}
%r = tile.dot %a, %b sparse(%m : tensor<4x2xi8>) : tensor<4x4xf16>, tensor<8x2xf16> to tensor<4x2xf32>

// -----

%a = sched.undefined : tensor<4xi8>
// expected-error @+1 {{needs a float to hold e2m1, but got 'tensor<4xi8>'}}
%r = tile.decode e2m1 %a, %a : tensor<4xi8> to tensor<4xi8>
