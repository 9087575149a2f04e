// If the master keeps the rules: each request gets one answer, after it is taken and within two
// cycles, and the answer stays until it is taken.
wire f_aw, f_w, f_ar, f_b, f_r;
stream_rule #($bits(awaddr)) f_aw_rule (clk, rst, awvalid, awready, awaddr, f_aw);
stream_rule #(32) f_w_rule (clk, rst, wvalid, wready, wdata, f_w);
stream_rule #($bits(araddr)) f_ar_rule (clk, rst, arvalid, arready, araddr, f_ar);
stream_rule #(2) f_b_rule (clk, rst, bvalid, bready, bresp, f_b);
stream_rule #(34) f_r_rule (clk, rst, rvalid, rready, {rresp, rdata}, f_r);

reg f_write_owed = 0, f_read_owed = 0, f_read_late = 0;
always @(posedge clk) begin
  f_write_owed <= !rst && (awvalid && awready || f_write_owed && !(bvalid && bready));
  f_read_owed <= !rst && (arvalid && arready || f_read_owed && !(rvalid && rready));
  f_read_late <= f_read_owed;
end

always @* begin
  assume (f_aw && f_w && f_ar);
  assert (f_b && f_r);
  assert ((awvalid && awready) == (wvalid && wready));
  assert (bvalid == f_write_owed);
  assert (rvalid == (f_read_owed && f_read_late));
  assert (!(f_write_owed && awready) && !(f_read_owed && arready));
end
