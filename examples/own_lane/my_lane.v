// A MAC lane written by hand, to show how to put your own Verilog under the project's benches:
//
//   anesim regress --verilog examples/own_lane/my_lane.v -k "lane or directed"
//
// It has the name and the ports of the lane that `anesim export` writes, and so takes its place:
// alone in the lane bench, and inside the engine in the others. It is written to be read, not to
// be small. docs/arithmetic.md has the rules.

// Running sums that saturate for good. A term reaches `value` three cycles after it is presented,
// and its control signals arrive with the third.
module my_sums #(parameter SLOT_BITS = 5) (
  input clk,
  input busy,
  input [53:0] size,
  input minus,
  input valid,
  input first,
  input [SLOT_BITS-1:0] slot,
  input [31:0] start,
  output [31:0] value,
  output saturated,
  output negative
);
  reg [54:0] early = 0, term = 0;
  reg [33:0] sums [0:(1 << SLOT_BITS) - 1];
  reg [33:0] latest = 0;
  assign {negative, saturated, value} = latest;

  wire [33:0] old = first ? {2'b00, start} : sums[slot];
  wire signed [55:0] extended = $signed(old[31:0]);
  wire signed [55:0] total = term[54] ? extended - term[53:0] : extended + term[53:0];
  wire fits = term[53:31] == 0 && total == $signed(total[31:0]);
  wire [33:0] updated = old[32] ? old : {term[54], !fits, total[31:0]};

  always @(posedge clk) begin
    if (busy) {term, early} <= {early, minus, size};
    if (valid) begin
      sums[slot] <= updated;
      latest <= updated;
    end
  end
endmodule

module ane_lane (
  input clk,
  input rst,
  // An operand is worth mantissa * 2^(exponent - 25).
  input [10:0] activation__mantissa, weight__mantissa,
  input [4:0] activation__exponent, weight__exponent,
  input activation__negative, weight__negative,
  input busy, control__valid, control__first,
  input [4:0] control__slot,
  input [31:0] control__start,
  output [31:0] sum__value,
  output sum__saturated, sum__negative,
  // A second MAC, for 8-bit work.
  input [7:0] weight2__magnitude,
  input weight2__negative,
  input busy2, control2__valid, control2__first,
  input [3:0] control2__slot,
  input [31:0] control2__start,
  output [31:0] sum2__value,
  output sum2__saturated, sum2__negative
);
  // In steps of 2^-50, and then rounded to the accumulator's 2^-16 with ties away from zero.
  wire [5:0] exponents = activation__exponent + weight__exponent;
  wire [21:0] product = activation__mantissa * weight__mantissa;
  wire [87:0] rounded = ({66'd0, product} << exponents) + (88'd1 << 33);
  wire dropped = exponents < 14;

  my_sums #(5) wide (
    clk, busy, dropped ? 54'd0 : rounded[87:34], activation__negative ^ weight__negative,
    control__valid, control__first, control__slot, control__start,
    sum__value, sum__saturated, sum__negative
  );

  wire [53:0] byte_product = activation__mantissa[7:0] * weight2__magnitude;
  my_sums #(4) narrow (
    clk, busy2, byte_product, activation__negative ^ weight2__negative,
    control2__valid, control2__first, control2__slot, control2__start,
    sum2__value, sum2__saturated, sum2__negative
  );
endmodule
