// The scale is zero or a power of two: SAT cannot compare two 32 x 11 multipliers.
wire signed [31:0] f_sum;
wire signed [7:0] f_exponent;
wire [15:0] f_scale;
wire f_infinite, f_minus_infinity, f_started, f_nearest;
delay #(59, `LATENCY) f_delay (
  clk,
  {1'b1, sum__negative, sum__saturated, scale, exponent, sum__value},
  {f_started, f_minus_infinity, f_infinite, f_scale, f_exponent, f_sum}
);

wire f_zero = f_scale[14:0] == 0;
wire signed [42:0] f_size = f_sum < 0 ? -f_sum : f_sum;
wire signed [9:0] f_power = f_exponent + $signed({1'b0, f_scale[14:10]}) - 15;
is_nearest f_check (f_size, f_power, (f_sum < 0) != f_scale[15], y, f_nearest);

always @* begin
  assume (valid && !rst && scale[9:0] == 0);
  assume ($signed(exponent) >= -113 && $signed(exponent) <= 84);  // the range of is_nearest
  if (f_started) begin
    assert (y_valid);
    if (f_zero) assert (y == 0);
    else if (f_infinite) assert (y == {f_minus_infinity != f_scale[15], 15'h7c00});
    else assert (f_nearest);
  end
end
