"""The rules that leave documents out of training, and the counts of what they dropped."""
