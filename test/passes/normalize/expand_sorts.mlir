// RUN: %alone %s --expand-sorts | FileCheck %s --implicit-check-not=tile.sort

// A short top-k takes the greatest key again and again.
// CHECK-LABEL: @best
// CHECK: scf.for
// CHECK: tile.reduce umax
// CHECK: tile.take
tile.kernel @best {
  %x = "test.make"() : () -> tensor<256xf32>
  %v, %i = tile.sort descending %x axis 0 : tensor<256xf32> to tensor<2xf32>, tensor<2xi64>
  "test.use"(%v) : (tensor<2xf32>) -> ()
}

// A whole sort exchanges partners in a network, and needs no reduction.
// CHECK-LABEL: @ordered
// CHECK-NOT: tile.reduce
// CHECK: scf.for
// CHECK: tile.take
// CHECK-NOT: tile.reduce
tile.kernel @ordered {
  %x = "test.make"() : () -> tensor<100xf32>
  %v, %i = tile.sort %x axis 0 : tensor<100xf32> to tensor<100xf32>, tensor<100xi64>
  "test.use"(%v) : (tensor<100xf32>) -> ()
}
