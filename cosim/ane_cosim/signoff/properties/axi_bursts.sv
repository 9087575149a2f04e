// On a 4-byte bus: no burst crosses 4 KiB, and the nth has as many beats as its address says.
(* anyconst *) reg [3:0] f_watched;
reg [3:0] f_addresses = 0, f_bursts = 0;
reg [7:0] f_promised = 0, f_beats = 0;

always @(posedge clk) begin
  if (aw__valid && aw__ready) begin
    f_addresses <= f_addresses + 1;
    if (f_addresses == f_watched) f_promised <= aw__payload__len + 1;
  end
  if (w__valid && w__ready) begin
    f_bursts <= f_bursts + w__payload__last;
    if (f_bursts == f_watched) f_beats <= f_beats + 1;
  end
end

always @* begin
  assume (!rst && i__payload__address[1:0] == 0);
  if (aw__valid) assert (aw__payload__addr[11:2] + aw__payload__len < 1024);
  if (f_addresses > f_watched && f_bursts > f_watched) assert (f_beats == f_promised);
end
