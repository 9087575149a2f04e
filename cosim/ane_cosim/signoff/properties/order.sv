// The nth payload out, for any n, is the nth payload in.
(* anyconst *) reg [3:0] f_watched;
reg [3:0] f_entered = 0, f_left = 0;
reg [$bits(i__payload)-1:0] f_payload = 0;

always @(posedge clk) begin
  f_entered <= f_entered + (i__valid && i__ready);
  f_left <= f_left + (o__valid && o__ready);
  if (i__valid && i__ready && f_entered == f_watched) f_payload <= i__payload;
end

always @* begin
  assume (!rst);
  if (o__valid) assert (f_left < f_entered);
  if (o__valid && f_left == f_watched) assert (o__payload == f_payload);
end
