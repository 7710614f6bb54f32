// RUN: %alone %s --pad-dots | FileCheck %s

tile.kernel @k {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %a = tile.tensor in "a"[%n, %n] : <2, bf16>
  tile.grid (%p) in (%n) {
    // CHECK: %[[X:.*]] = tile.load {{.*}} -> tensor<64x48xbf16>
    // CHECK: %[[Y:.*]] = tile.load {{.*}} -> tensor<48x16xbf16>
    // CHECK: tile.dot %[[X]], %[[Y]]
    %x = tile.load %a[span 0 from %p to %n, span 1 from %c0 to %n] : <2, bf16> -> tensor<64x40xbf16>
    %y = tile.load %a[span 0 from %c0 to %n, span 1 from %p to %n] : <2, bf16> -> tensor<40x16xbf16>
    %d = tile.dot %x, %y : tensor<64x40xbf16>, tensor<40x16xbf16> to tensor<64x16xf32>
    "test.use"(%d) : (tensor<64x16xf32>) -> ()
  }
}
