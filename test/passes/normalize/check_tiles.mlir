// RUN: %alone %s --check-tiles -o /dev/null

tile.kernel @large {
  %n = tile.size "N"
  tile.grid (%i) in (%n) {
    %fits = sched.undefined : tensor<256x256xf32>
    %indices = sched.undefined : tensor<256x512xi64>
    // expected-note @below {{a larger tile is cut along its longest axis}}
    // expected-error @below {{this [257, 256] tile of f32 takes 263168 bytes}}
    %t = sched.undefined : tensor<257x256xf32>
  }
}
