"""The shipped models' training data, as their config.json records it. docs/model-card.md has the details."""

from edge_sc.engine.config import DataCredit

_ROWS = (
    ("ESC-50", "Karol J. Piczak; Freesound contributors", "CC BY-NC 3.0"),
    ("UrbanSound8K", "J. Salamon, C. Jacoby, J. P. Bello", "CC BY-NC 3.0"),
    ("YorNoise", "F. Medhat, D. Chesmore, J. Robinson", "CC BY-NC 3.0"),
    ("LibriSpeech", "V. Panayotov, G. Chen, D. Povey, S. Khudanpur", "CC BY 4.0"),
    (
        "Four pieces of music",
        "Kevin MacLeod, Karissa Hobbs, Mihai Sorohan, US Army Strings",
        "CC BY 3.0; public domain",
    ),
    ("Room tone", "github.com/kris2475", "Apache-2.0"),
    ("Microphone impulse responses", "Microphone Impulse Response Project (Xaudia)", "CC BY-SA 4.0"),
    ("FSC22", "Bandara, Jayasundara, Ariyarathne, Meedeniya, Perera; Freesound contributors", "CC0; by clip"),
    ("Kenya Forest Sounds", "SCES Makerspace Lab", "CC BY 4.0"),
    ("Emo-Soundscapes", "Fan, Thorogood, Pasquier; Freesound contributors", "Creative Commons, by clip"),
    ("Noise of Life", "M. A. Sehili; Freesound contributors", "CC0 and Creative Commons"),
    ("Bird calls", "xeno-canto recordists, NZ Department of Conservation", "By clip, mostly CC BY-NC-SA"),
    ("EmoSpeech backgrounds", "Banga, Upadhyay, Agarwal, Sharma, Mukherjee", "CC BY-NC-SA 4.0"),
    ("COUGHVID", "Orlandic, Teijeiro, Atienza", "CC BY 4.0"),
    ("Donate-a-cry", "G. Veres", "ODbL 1.0"),
    ("SeFiRe", "Marolt, Bohak, Kavčič, Pesek", "Free for research, with citation"),
    ("Emotify", "Aljanaki, Wiering, Veltkamp; Magnatune artists", "CC BY-NC-SA"),
    ("FSDKaggle2018 instruments", "E. Fonseca and others; Freesound contributors", "Creative Commons, by clip"),
    ("Foley", "Ben Burnes, Kenney, OpenGameArt authors", "CC0"),
    ("Game effects", "Fris0uman, OreCruncher, Material Foundry; Freesound contributors", "Creative Commons, by clip"),
    ("Music, prompts and effects from Debian packages", "listed in docs/model-card.md", "CC0, CC BY, CC BY-SA, GPL"),
    ("Teacher: EfficientAT mn04", "F. Schmid, K. Koutini, G. Widmer", "MIT"),
)
CREDITS = tuple(DataCredit(name=name, credit=credit, licence=licence) for name, credit, licence in _ROWS)
