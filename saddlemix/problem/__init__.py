"""What is to be solved: mixtures, the loss and penalty as formulas, and the quantities that can vary."""
