// docs/arithmetic.md, case by case.
wire [4:0] f_field = half[14:10];
wire [9:0] f_fraction = half[9:0];

always @* begin
  assert (operand__negative == half[15]);
  assert (operand__exponent == (f_field == 0 ? 1 : f_field));
  if (f_field == 0)
    assert (operand__mantissa == f_fraction);
  else if (f_field == 31 && f_fraction != 0 && f_fraction < 512)
    assert (operand__mantissa == 1024 + 512 + f_fraction);
  else
    assert (operand__mantissa == 1024 + f_fraction);
end
