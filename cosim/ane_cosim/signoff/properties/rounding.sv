wire [42:0] f_magnitude;
wire signed [7:0] f_exponent;
wire f_negative, f_started, f_nearest;
delay #(53, `LATENCY) f_delay (
  clk,
  {1'b1, negative, exponent, magnitude},
  {f_started, f_negative, f_exponent, f_magnitude}
);
is_nearest f_check (f_magnitude, {{2{f_exponent[7]}}, f_exponent}, f_negative, half, f_nearest);

always @* begin
  assume (!rst && $signed(exponent) <= 100);
  if (f_started) assert (f_nearest);
end
