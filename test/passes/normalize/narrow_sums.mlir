// RUN: %alone %s --narrow-sums | FileCheck %s

tile.kernel @k {
  %flags = sched.undefined : tensor<64xi1>
  %ones = arith.extui %flags : tensor<64xi1> to tensor<64xi64>
  // A count of 64 flags fits.
  // CHECK: tile.scan %{{.*}} : tensor<64xi32>
  %ranks = tile.scan %ones axis 0 : tensor<64xi64>
  %any = sched.undefined : tensor<64xi64>
  // Only the low bits of this sum are used.
  // CHECK: tile.reduce add %{{.*}} to i32
  %low = tile.reduce add %any axis 0 : tensor<64xi64> to i64
  %word = arith.trunci %low : i64 to i32
  // CHECK: tile.reduce add %{{.*}} to i64
  %whole = tile.reduce add %any axis 0 : tensor<64xi64> to i64
  "test.use"(%ranks, %word, %whole) : (tensor<64xi64>, i32, i64) -> ()
}
