// Each sum is a single product, of any two operands: mantissa * 2^(exponent - 25).
wire [21:0] f_now = {11'd0, activation__mantissa} * {11'd0, weight__mantissa};
wire [5:0] f_fields_now = {1'b0, activation__exponent} + weight__exponent;
wire [21:0] f_product;
wire [5:0] f_fields;
wire f_negative, f_started;
delay #(30, `LATENCY) f_delay (
  clk,
  {1'b1, activation__negative != weight__negative, f_fields_now, f_now},
  {f_started, f_negative, f_fields, f_product}
);

// In steps of 2^-50; add half an accumulator step, and keep the whole ones.
wire [87:0] f_exact = {66'd0, f_product} << f_fields;
wire [87:0] f_rounded = (f_exact + (88'd1 << 33)) >> 34;
wire f_dropped = $signed({2'd0, f_fields}) - 30 < -16;
wire [87:0] f_size = f_dropped ? 0 : f_rounded;

always @* begin
  assume (busy && control__valid && control__first && control__start == 0);
  if (f_started) begin
    assert (sum__saturated == (f_size >= 88'd1 << 31));
    if (sum__saturated) assert (sum__negative == f_negative);
    else assert (sum__value == (f_negative ? -f_size[31:0] : f_size[31:0]));
  end
end
