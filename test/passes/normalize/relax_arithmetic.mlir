// RUN: %alone %s --relax-arithmetic | FileCheck %s

!t = tensor<4x8xf32>
!h = tensor<4x8xbf16>
!row = tensor<4xf32>

// CHECK-LABEL: @rounded_to_16_bits
tile.kernel @rounded_to_16_bits {
  %n = tile.size "N"
  %three = arith.constant 3.0 : f32
  tile.grid (%p) in (%n) {
    %x, %row = "test.make"() : () -> (!t, !row)
    // CHECK: math.sqrt {{.*}} fastmath<afn>
    %root = math.sqrt %x : !t
    // CHECK: tile.exp2
    %power = math.exp %root : !t
    // CHECK-NOT: arith.divf
    %threes = tile.broadcast %three [] : f32 to !t
    %third = arith.divf %power, %threes : !t
    // CHECK: math.absf
    // CHECK: arith.divf {{.*}} fastmath<afn>
    %rows = tile.broadcast %row [0] : !row to !t
    %share = arith.divf %third, %rows : !t
    // CHECK: math.tanh {{.*}} fastmath<afn>
    %bent = math.tanh %share : !t
    %result = tile.cast %bent : !t to !h
    "test.use"(%result) : (!h) -> ()
  }
}

// Stored whole, compared, floored and quantised. Only a power of two has an exact reciprocal.
// CHECK-LABEL: @exact
// CHECK-NOT: fastmath
// CHECK: math.exp
// CHECK-COUNT-4: arith.divf %{{[0-9#]+}}, %{{[0-9]+}} :
// CHECK: arith.mulf
// CHECK-NOT: arith.divf
tile.kernel @exact {
  %n = tile.size "N"
  %y = tile.tensor out "y"[%n, %n] : <2, f32>
  %three = arith.constant 3.0 : f32
  %eight = arith.constant 8.0 : f32
  tile.grid (%p) in (%n) {
    %x:4 = "test.make"() : () -> (!t, !t, !t, !t)
    %threes = tile.broadcast %three [] : f32 to !t
    %power = math.exp %x#0 : !t
    %stored = arith.divf %power, %threes : !t
    %compared = arith.divf %x#1, %threes : !t
    %floored = arith.divf %x#2, %threes : !t
    %quantised = arith.divf %x#3, %threes : !t
    %eights = tile.broadcast %eight [] : f32 to !t
    %eighth = arith.divf %stored, %eights : !t
    tile.store %eighth, %y[span 0 from %p to %n, span 1 from %p to %n] : !t -> <2, f32>
    %less = arith.cmpf olt, %compared, %threes : !t
    %whole = math.floor %floored : !t
    %chosen = arith.select %less, %whole, %stored : tensor<4x8xi1>, !t
    %half = tile.cast %chosen : !t to !h
    %byte = tile.cast %quantised : !t to tensor<4x8xf8E4M3FN>
    "test.use"(%half, %byte) : (!h, tensor<4x8xf8E4M3FN>) -> ()
  }
}

// The maximum is taken of the scores as they are, and scaled once for each row.
// CHECK-LABEL: @softmax
// CHECK: %[[X:.*]] = "test.make"
// CHECK: %[[TOP:.*]] = tile.reduce max %[[X]]
// CHECK: arith.mulf %[[TOP]], %{{.*}} {sched.rounded} : tensor<4xf32>
// CHECK: sched.exp %[[X]],
tile.kernel @softmax {
  %n = tile.size "N"
  %scale = arith.constant 0.3 : f32
  tile.grid (%p) in (%n) {
    %x = "test.make"() : () -> !t
    %scales = tile.broadcast %scale [] : f32 to !t
    %s = arith.mulf %x, %scales : !t
    %top = tile.reduce max %s axis 1 : !t to !row
    %tops = tile.broadcast %top [0] : !row to !t
    %shifted = arith.subf %s, %tops : !t
    %weights = tile.exp2 %shifted : !t
    "test.use"(%weights) : (!t) -> ()
  }
}

// CHECK-LABEL: @other_products_are_rounded
// CHECK: arith.mulf {{.*}} {sched.rounded}
tile.kernel @other_products_are_rounded {
  %n = tile.size "N"
  tile.grid (%p) in (%n) {
    %x, %y, %z = "test.make"() : () -> (!t, !t, !t)
    %s = arith.mulf %x, %y : !t
    %shifted = arith.subf %s, %z : !t
    %weights = math.exp %shifted : !t
    "test.use"(%weights) : (!t) -> ()
  }
}

// -----

!t = tensor<1024xf32>

// CHECK-LABEL: @causes
tile.kernel @causes {
  %n = tile.size "N"
  %y = tile.tensor out "y"[%n] : <1, f32>
  tile.grid (%p) in (%n) {
    %x, %z = "test.make"() : () -> (!t, !t)
    // expected-remark @below {{no approximate exp: what comes of it is stored as f32}}
    %power = math.exp %x : !t
    tile.store %power, %y[span 0 from %p to %n] : !t -> <1, f32>
    // expected-remark @below {{no approximate sqrt: what comes of it is compared}}
    %root = math.sqrt %x : !t
    %less = arith.cmpf olt, %root, %z : !t
    // expected-remark @below {{no approximate tanh: its result is not cast straight to bf16}}
    %bent = math.tanh %x : !t
    // expected-remark @below {{no approximate division: each element has a divisor of its own}}
    %share = arith.divf %bent, %z : !t
    %half = tile.cast %share : !t to tensor<1024xbf16>
    "test.use"(%less, %half) : (tensor<1024xi1>, tensor<1024xbf16>) -> ()
  }
}
