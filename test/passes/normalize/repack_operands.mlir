// RUN: %alone %s --repack-operands | FileCheck %s

#ragged = #tile.facts<unit_axis = 1, aligned = false, whole_vectors = false, small = true>
#dense = #tile.facts<unit_axis = 1, aligned = true, whole_vectors = true, small = true>

// CHECK: sched.offers = ["repack"]
tile.kernel @k attributes {sched.tactics = ["repack"]} {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %a = tile.tensor in "a"[%n, %n] facts #ragged : <2, bf16>
  // CHECK: %[[B:.*]] = tile.tensor in "b"
  %b = tile.tensor in "b"[%n, %n] facts #dense : <2, bf16>
  // CHECK: %[[COPY:.*]] = tile.scratch {{.*}}pitch = 64
  // CHECK: tile.store %{{.*}}, %[[COPY]]
  tile.grid (%p) in (%n) {
    scf.for %k = %c0 to %n step %c64 : i64 {
      // CHECK: tile.load %[[COPY]]
      // CHECK: tile.load %[[B]]
      %x = tile.load %a[span 0 from %p to %n, span 1 from %k to %n] : <2, bf16> -> tensor<64x64xbf16>
      %y = tile.load %b[span 0 from %k to %n, span 1 from %c0 to %n] : <2, bf16> -> tensor<64x64xbf16>
      %d = tile.dot %x, %y : tensor<64x64xbf16>, tensor<64x64xbf16> to tensor<64x64xf32>
      "test.use"(%d) : (tensor<64x64xf32>) -> ()
    }
  }
}

// The 8-bit weights come from a dot, so their terms and the copy's are put in the same new order.
// CHECK-LABEL: @joined
tile.kernel @joined attributes {sched.tactics = ["repack"]} {
  %n = tile.size "N"
  %c0 = arith.constant 0 : i64
  %c64 = arith.constant 64 : i64
  %v = tile.tensor in "v"[%n, %n] facts #dense : <2, f8E4M3FN>
  // CHECK: tile.scratch
  // CHECK: tile.permute {{.*}}0, 1, 3, 2, 4]
  // CHECK: tile.store
  tile.grid (%p) in (%n) {
    %q = "test.make"() : () -> tensor<64x64xf8E4M3FN>
    scf.for %k = %c0 to %n step %c64 : i64 {
      // CHECK: tile.dot
      // CHECK: tile.permute {{.*}}0, 1, 3, 2, 4]
      // CHECK: tile.dot
      %s = tile.dot %q, %q : tensor<64x64xf8E4M3FN>, tensor<64x64xf8E4M3FN> to tensor<64x64xf32>
      %w = tile.cast %s : tensor<64x64xf32> to tensor<64x64xf8E4M3FN>
      %y = tile.load %v[span 0 from %k to %n, span 1 from %c0 to %n] : <2, f8E4M3FN> -> tensor<64x64xf8E4M3FN>
      %d = tile.dot %w, %y : tensor<64x64xf8E4M3FN>, tensor<64x64xf8E4M3FN> to tensor<64x64xf32>
      "test.use"(%d) : (tensor<64x64xf32>) -> ()
    }
  }
}
