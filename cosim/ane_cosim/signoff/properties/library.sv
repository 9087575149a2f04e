// What the properties share. Each other file is inserted at the end of the module that it checks.

// Something offered and not taken is offered again, unchanged, in the next cycle.
module stream_rule #(parameter WIDTH = 1) (
  input clk, rst, valid, ready,
  input [WIDTH-1:0] payload,
  output kept
);
  reg waiting = 0;
  reg [WIDTH-1:0] offered = 0;
  always @(posedge clk) begin
    waiting <= valid && !ready && !rst;
    offered <= payload;
  end
  assign kept = !waiting || (valid && payload == offered);
endmodule

module delay #(parameter WIDTH = 1, CYCLES = 1) (
  input clk,
  input [WIDTH-1:0] now,
  output [WIDTH-1:0] earlier
);
  reg [WIDTH*CYCLES-1:0] history = 0;
  always @(posedge clk) history <= {history, now};
  assign earlier = history[WIDTH*CYCLES-1 -: WIDTH];
endmodule

// Whether `half` is the FP16 nearest to magnitude * 2^exponent, with ties away from zero. It does
// not round: it checks that the number lies between the midpoints to `half`'s two neighbours.
module is_nearest (
  input [42:0] magnitude,
  input signed [9:0] exponent,  // -128 to 100
  input negative,
  input [15:0] half,
  output yes
);
  localparam INFINITY = 15'h7c00;

  // In steps of 2^-24. Infinity sits where the next finite value would.
  function [41:0] value(input [14:0] code);
    value = code[14:10] == 0 ? code[9:0] : {32'd1, code[9:0]} << (code[14:10] - 1);
  endfunction

  wire [7:0] places = exponent + 128;
  wire [270:0] shifted = {228'd0, magnitude} << places;
  wire [167:0] twice = shifted[270:103];
  wire [14:0] code = half[14:0];
  assign yes = code <= INFINITY
      && (code == 0 || value(code - 15'd1) + value(code) <= twice)
      && (code == INFINITY || twice < value(code) + value(code + 15'd1))
      && half[15] == (negative && code != 0);
endmodule
