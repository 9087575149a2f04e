// On a 4-byte bus: an address or a beat stays until it is taken.
wire f_address_kept, f_beat_kept;
stream_rule #(42) f_address (
  clk, rst, aw__valid, aw__ready, {aw__payload__id, aw__payload__len, aw__payload__addr},
  f_address_kept
);
stream_rule #(37) f_beat (
  clk, rst, w__valid, w__ready, {w__payload__last, w__payload__strb, w__payload__data}, f_beat_kept
);
always @* assert (f_address_kept && f_beat_kept);
