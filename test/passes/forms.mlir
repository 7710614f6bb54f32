// What keeps a kernel from each form, and the pass that the message points to.
// RUN: %alone %s --verify=form=final -o /dev/null

// A pass names itself when a kernel comes too early or too late for it.
// RUN: not kiln-opt %S/Inputs/matmul.mlir --choose-dots 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: error: 'tile.grid' op is not ready for choose-dots: it has yet to go through configure-warps
// RUN: kiln-opt %S/Inputs/matmul.mlir --schedule=through=choose-dots -o %t.mlir
// RUN: not kiln-opt %t.mlir --count-loops 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: error: {{.*}} op comes too late for count-loops, which takes kernels no further than the form 'normal'

// RUN: kiln-opt %t.mlir --verify=form=units -o /dev/null
// RUN: not kiln-opt %t.mlir --verify=form=unit 2>&1 | FileCheck %s --check-prefix=FORM
// FORM: error: there is no form 'unit'
// RUN: not kiln-opt %t.mlir --schedule=through=asign 2>&1 | FileCheck %s --check-prefix=PASS
// PASS: error: there is no pass 'asign'

// Each pass has a test of its own, in the folder of its phase.
// RUN: grep -o 'KilnPass<"[a-z-]*' %S/../../passes/Passes.td | cut -d'"' -f2 | sort > %t.passes
// RUN: grep -rhoE 'alone [%]s --[a-z-]+|[|] [%]alone --[a-z-]+' %S | sed 's/.* --//' | sort -u | diff %t.passes -

tile.kernel @normal {
  // expected-error @+1 {{is not ready for the form 'final': it has yet to go through expand-sorts and lower-reports}}
  tile.print ["text"] []
}

// -----

tile.kernel @warps {
  %n = tile.size "N"
  // expected-error @+1 {{it has yet to go through configure-warps}}
  tile.grid (%p) in (%n) {
  }
}

// -----

!t = tensor<32x1xf32, #layout.registers<register = [], lane = [32 on 0 by 1], warp = []>>
!one = tensor<1x1xf32, #layout.registers<register = [], lane = [32], warp = []>>
tile.kernel @units {
  %a, %b = "test.make"() : () -> (!t, !one)
  // expected-error @+1 {{it has yet to go through choose-dots}}
  %d = tile.dot %a, %b : !t, !one to !t
}

// -----

tile.kernel @layouts {
  // expected-error @+1 {{it has yet to go through assign-layouts}}
  %t = tile.iota : tensor<8xi64>
}

// -----

!t = tensor<32xi64, #layout.registers<register = [], lane = [32 on 0 by 1], warp = []>>
tile.kernel @exchanges {
  %t = tile.iota : !t
  // expected-error @+1 {{it has yet to go through lower-exchanges}}
  %u = sched.convert %t : !t to !t
}

// -----

tile.kernel @launches {
  %n = tile.size "N"
  // expected-error @+1 {{it has yet to go through lower-grids}}
  tile.grid (%p) in (%n) attributes {warps = 1} {
  }
}

// -----

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
tile.kernel @channels {
  %n = tile.size "N"
  %x = tile.tensor in "x"[%n, %n] : <2, f16>
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    // expected-error @+1 {{it has yet to go through make-channels}}
    %b = sched.fetch %x[%n, %n] rows on 0 : <2, f16> to !b
  }
}

// -----

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
tile.kernel @roles {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    // expected-error @+1 {{it has yet to go through split-roles}}
    %c = sched.channel stages 1 : !sched.channel<!b>
  }
}

// -----

!b = !sched.buffer<tensor<64x64xf16>, <inner = 1, swizzle = 128>>
tile.kernel @offsets {
  %n = tile.size "N"
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 8192} {
    // expected-error @+1 {{it has yet to go through plan-memory}}
    %b = sched.alloc : !b
  }
}

// -----

tile.kernel @final {
  %n = tile.size "N"
  %flag = tile.scalar "flag" : i1
  sched.launch %n cluster %n warps 1 attributes {shared_bytes = 0} {
    scf.for %j = %n to %n step %n : i64 {
      // expected-error @+1 {{it has yet to go through lower-guards}}
      sched.guard %flag
    }
  }
}
