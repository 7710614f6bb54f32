// RUN: %alone %s --specialize-scratch | FileCheck %s

tile.kernel @k {
  %n = tile.size "N"
  %three = arith.constant 3 : i64
  %four = arith.constant 4 : i64
  // CHECK: facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>
  %a = tile.scratch [%three, %four] : <2, f32>
  // CHECK: facts<unit_axis = 1, aligned = false, whole_vectors = false, small = true>
  %b = tile.scratch [%three, %four] : <2, f16>
  // Nothing bounds N, but a multiple of 4 floats is a multiple of 16 bytes.
  %wide = arith.muli %n, %four : i64
  // CHECK: facts<unit_axis = 1, aligned = true, whole_vectors = true, small = false>
  %c = tile.scratch [%three, %wide] : <2, f32>
  // CHECK: facts<unit_axis = 0, aligned = true, whole_vectors = false, small = false>
  %d = tile.scratch [%n] : <1, f32>
  // CHECK: tile.scratch{{.*}}aligned = true, whole_vectors = false{{.*}}pitch = 4
  %padded = tile.scratch [%three, %n] : <2, f32>
  %line = tile.load %padded[%three, span 0 from %four to %n] : <2, f32> -> tensor<32xf32>
  // With rows of 256 bytes, no card has room for an N that is not small.
  %row = arith.constant 64 : i64
  // CHECK: tile.check {{.*}}more than 255 GiB
  // CHECK: %[[LIMITED:.*]] = arith.minsi
  // CHECK: tile.scratch{{ ?}}[%[[LIMITED]], {{.*}}small = true>
  %e = tile.scratch [%n, %row] : <2, f32>
}
