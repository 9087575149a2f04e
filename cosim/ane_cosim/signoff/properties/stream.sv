// The output keeps the stream rule, whatever the input does.
wire f_kept;
stream_rule #($bits(o__payload)) f_rule (clk, rst, o__valid, o__ready, o__payload, f_kept);
always @* assert (f_kept);
