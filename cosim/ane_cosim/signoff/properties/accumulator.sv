// One slot, any of them, is modelled with arithmetic too wide to overflow.
(* anyconst *) reg [4:0] f_slot;
reg signed [39:0] f_value = 0;
reg f_infinite = 0, f_negative = 0, f_shown = 0;

wire signed [39:0] f_size = {9'd0, term__magnitude} + term__round_up;
wire signed [39:0] f_before = first ? $signed(start) : f_value;
wire signed [39:0] f_after = term__negative ? f_before - f_size : f_before + f_size;
wire f_too_high = f_after > 40'sd2147483647, f_too_low = f_after < -40'sd2147483648;

always @(posedge clk) begin
  if (valid) f_shown <= slot == f_slot;
  if (valid && slot == f_slot && (first || !f_infinite)) begin
    f_value <= f_after;
    f_infinite <= term__overflow || f_too_high || f_too_low;
    f_negative <= term__overflow ? term__negative : f_too_low;
  end
end

function f_agrees(input [33:0] found, input [39:0] value, input infinite, negative);
  f_agrees = found[32] == infinite
      && (infinite ? found[33] == negative : {{8{found[31]}}, found[31:0]} == value);
endfunction

always @* begin
  if (f_shown)
    assert (f_agrees({sum__negative, sum__saturated, sum__value}, f_value, f_infinite, f_negative));
  // What makes it inductive.
  assert (f_agrees(sums[f_slot], f_value, f_infinite, f_negative));
end
