from training.model.families.bert import Bert

next_sentence_logits = Bert().next_sentence_logits
